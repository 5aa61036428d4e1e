#include "adapters/fields.h"
#include "adapters/fleet/intent.h"
#include "agent/core/engine.h"
#include "tests/unit/core/builders.h"

namespace belay::adapters::fleet {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;
using enum Intent;

TEST(ReleaseName, FollowsFleet) {
  EXPECT_EQ(ReleaseName("infra-longhorn"), "infra-longhorn");
  EXPECT_EQ(ReleaseName("a--b"), "a-b");
  EXPECT_EQ(ReleaseName("longhorn-1.10.1"), "longhorn-1-10-1-8c4504dd");
  EXPECT_EQ(ReleaseName(std::string(53, 'a')), std::string(53, 'a'));
  EXPECT_EQ(ReleaseName("platform-infrastructure-clusters-production-storage-longhorn"),
            "platform-infrastructure-clusters-production-sto-b9c1e");
  EXPECT_THAT(ReleaseName(std::string(46, 'a') + "-bbbbbbbbbb"), testing::MatchesRegex("a{46}-[0-9a-f]{5}"));
}

TEST(ExactVersion, LeavesOutRangesAndTemplates) {
  for (const char* version : {"1.2.3", "v1.2.3", "1.2.3-rc.1+up4"}) EXPECT_EQ(ExactVersion(version), version);
  for (const char* version : {"1.2", "^1.2.3", "1.2.x", "1.2.3 - 2.0.0", "{{ .v }}"})
    EXPECT_EQ(ExactVersion(version), "");
}

class FleetTest : public testing::Test {
 protected:
  FleetTest() {
    story_.Deploy({});
    annotations() = {{"fleet.cattle.io/bundle-id", "shop"}, {"fleet.cattle.io/agent-namespace", "agent"}};
    Put("shop", "{}");
  }

  std::map<std::string, std::string>& annotations() {
    return story_.release.revisions.back().record.chart_annotations;
  }

  // A BundleDeployment that has been applied, with `patch` merged in.
  void Put(const std::string& name, const char* patch) {
    json object = R"({"spec": {"deploymentID": "a", "options": {"defaultNamespace": "prod"}},
                      "status": {"appliedDeploymentID": "a", "release": "prod/shop:1"}})"_json;
    object["metadata"]["name"] = name;
    object.merge_patch(json::parse(patch));
    deployments_[name] = ToBundleDeployment(object);
  }

  Desired Ask(const std::string& upstream = "cluster-1") const {
    return Describe(story_.release, FindOwnership(story_.release, "agent").value(), upstream, deployments_);
  }

  Desired AskWith(const char* patch) {
    Put("shop", patch);
    return Ask();
  }

  core::Story story_;
  std::map<std::string, BundleDeployment> deployments_;
};

TEST_F(FleetTest, OwnsOnlyWhatItsAgentMade) {
  EXPECT_FALSE(FindOwnership(story_.release, "other"));
  story_.Erase(1);
  EXPECT_TRUE(FindOwnership(story_.release, "agent"));
  story_.Deploy({});
  EXPECT_FALSE(FindOwnership(story_.release, "agent"));
}

TEST_F(FleetTest, ReadsEachState) {
  const std::pair<const char*, Intent> cases[] = {
      {R"({"spec": {"futureField": 1}})", kWanted},
      {R"({"spec": {"options": {"namespace": "prod", "defaultNamespace": "other"}}})", kWanted},
      {R"({"spec": {"paused": true}})", kPaused},
      {R"({"spec": {"offSchedule": true}})", kPaused},
      {R"({"spec": {"waitingForValues": true}})", kPaused},
      {R"({"spec": null})", kUnknown},
      {R"({"spec": {"options": {"namespace": {"name": "prod"}}}})", kUnknown},
      {R"({"spec": {"options": {"helm": {"releaseName": "new"}}}})", kUnwanted},
      {R"({"spec": {"options": {"helm": {"releaseName": "new"}}}, "status": {"release": "prod/new:1"}})",
       kUnwanted},
      {R"({"spec": {"options": null}, "status": {"release": "default/shop:1"}})", kUnwanted},
      {R"({"spec": {"paused": true, "options": null}, "status": {"release": "default/shop:1"}})", kPaused},
      {R"({"spec": {"options": {"overwrites": [{"kind": "Service", "name": "web"}]}},
           "status": {"modifiedStatus": [{"kind": "Service", "name": "web", "missing": true}]}})",
       kReinstall},
      {R"({"spec": {"options": {"overwrites": [{"kind": "Service", "name": "web"}]}},
           "status": {"modifiedStatus": [{"kind": "Service", "name": "web", "patch": "{}"}]}})",
       kWanted},
  };
  for (const auto& [patch, intent] : cases)
    EXPECT_EQ(ToString(AskWith(patch).intent), ToString(intent)) << patch;
}

TEST_F(FleetTest, WorksUntilItReportsAnOutcome) {
  EXPECT_FALSE(Ask().working);
  EXPECT_FALSE(Ask().gave_up);
  EXPECT_TRUE(AskWith(R"({"spec": {"deploymentID": "b"}})").working);
  const Desired retrying = AskWith(R"({"spec": {"deploymentID": "b"},
                                       "status": {"conditions": [{"type": "Deployed", "status": "False"}]}})");
  EXPECT_FALSE(retrying.working || retrying.gave_up);
  EXPECT_TRUE(AskWith(R"({"status": {"release": null}})").gave_up);
}

TEST_F(FleetTest, AnswersOnlyForInstallsAndUpgrades) {
  Record& record = story_.release.revisions.back().record;
  record.resource_version = "7";
  for (const HelmStatus status : {HelmStatus::kPendingInstall, HelmStatus::kPendingUpgrade}) {
    record.status = status;
    EXPECT_EQ(Ask().writer.wrote, "7");
  }
  for (const HelmStatus status : {HelmStatus::kPendingRollback, HelmStatus::kUninstalling}) {
    record.status = status;
    EXPECT_EQ(Ask().writer, EngineWriter{});
  }
}

TEST_F(FleetTest, ReportsOnlyItsOwnBundleDeploymentsFailureToDeploy) {
  story_.release.revisions.back().record.status = HelmStatus::kPendingUpgrade;
  const auto failed = [&](const char* name, const char* type, const char* status) {
    const json condition = {{"type", type}, {"status", status}, {"lastUpdateTime", "1970-01-01T00:01:00Z"}};
    deployments_.clear();
    Put(name, json{{"status", {{"conditions", json::array({condition})}}}}.dump().c_str());
    return Ask().writer.failed;
  };
  EXPECT_EQ(failed("shop", "Deployed", "False"), Time(Seconds(60)));
  EXPECT_EQ(failed("shop", "Installed", "False"), Time(Seconds(60)));
  EXPECT_EQ(failed("shop", "Deployed", "True"), Time{});
  EXPECT_EQ(failed("shop", "Ready", "False"), Time{});
  EXPECT_EQ(failed("renamed", "Deployed", "False"), Time{});
}

TEST(LeadingSince, NeedsAHolder) {
  json lease = R"({"spec": {"acquireTime": "1970-01-01T00:01:00.900000Z", "holderIdentity": ""}})"_json;
  EXPECT_EQ(LeadingSince(lease), Time{});
  lease["spec"]["holderIdentity"] = "agent-1";
  EXPECT_EQ(LeadingSince(lease), Time(Seconds(60)));
}

TEST_F(FleetTest, NamesAVersionOnlyForAChartThatItFetches) {
  EXPECT_EQ(AskWith(R"({"spec": {"options": {"helm": {"version": "1.2.3"}}}})").version, "");
  EXPECT_EQ(AskWith(R"({"spec": {"options": {"helm": {"version": "1.2.3", "repo": "r"}}}})").version,
            "1.2.3");
}

TEST_F(FleetTest, AnOrphanIsUnwantedUnlessItsResourcesAreKept) {
  deployments_.clear();
  EXPECT_EQ(Ask().intent, kUnwanted);
  annotations()["fleet.cattle.io/keep-resources"] = "true";
  EXPECT_EQ(Ask().intent, kLeft);
  EXPECT_TRUE(Ask().drops_records);
  annotations()["fleet.cattle.io/keep-resources"] = "false";
  annotations()["fleet.cattle.io/bundle-id"] = "fleet-agent-local";
  EXPECT_EQ(Ask().intent, kLeft);
}

TEST_F(FleetTest, ARenamedBundleKeepsItsRelease) {
  deployments_.clear();
  Put("store", R"({"spec": {"options": {"helm": {"releaseName": "shop"}}}})");
  EXPECT_EQ(Ask().intent, kWanted);
  EXPECT_EQ(Ask().source, "BundleDeployment cluster-1/store");
}

TEST_F(FleetTest, AnEmptyNamespaceAfterANewRegistrationProvesNothing) {
  core::Bind(story_.release, Ask(), story_.now);
  deployments_.clear();
  core::Bind(story_.release, Ask("cluster-2"), story_.now);
  EXPECT_EQ(Ask("cluster-2").intent, kUnknown);
  EXPECT_THAT(Ask("cluster-2").why, HasSubstr("registered anew"));
  EXPECT_EQ(Ask().intent, kUnwanted);
}

}  // namespace
}  // namespace belay::adapters::fleet
