#include "adapters/sveltos/objects.h"
#include "agent/core/engine.h"
#include "tests/unit/core/builders.h"

namespace belay::adapters::sveltos {
namespace {

using nlohmann::json;

constexpr const char* kDeleted = R"({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})";
constexpr const char* kElsewhere = R"({"spec": {"clusterSelector": {"matchLabels": {"env": "test"}}}})";
constexpr const char* kNoEntry = R"({"status": {"helmReleaseSummaries": []}})";

json Merged(json object, const char* patch) {
  object.merge_patch(json::parse(patch));
  return object;
}

json Spec() {
  return R"({"clusterSelector": {"matchLabels": {"env": "prod"}},
             "helmCharts": [{"releaseNamespace": "prod", "releaseName": "shop", "chartVersion": "1.0.0"}]})"_json;
}

// The ClusterProfile "apps" has deployed prod/shop, and the journal has seen that.
class SveltosTest : public testing::Test {
 protected:
  SveltosTest() {
    story_.Deploy({});
    PutProfile("{}");
    PutSummary("{}");
    core::Bind(story_.release, Ask(), story_.now);
  }

  void PutProfile(const char* patch, const std::string& name = "apps") {
    cluster_profiles_[name] = ToProfile(Merged({{"spec", Spec()}}, patch));
  }

  void PutSummary(const char* patch) {
    json object =
        R"({"metadata": {"uid": "u1", "ownerReferences": [{"kind": "ClusterProfile", "name": "apps"}]},
        "status": {"helmReleaseSummaries": [{"releaseNamespace": "prod", "releaseName": "shop", "status": "Managing"}]}})"_json;
    object["spec"]["clusterProfileSpec"] = Spec();
    summaries_["apps-hosted"] = ToSummary(Merged(object, patch));
  }

  Desired Ask() const {
    return Describe(story_.release,
                    {id_, cluster_ ? &*cluster_ : nullptr, summaries_, cluster_profiles_, profiles_});
  }

  std::string_view intent() const { return ToString(Ask().intent); }

  const ClusterId id_{.ns = "tenant", .name = "hosted"};
  core::Story story_;
  std::optional<Cluster> cluster_ = Cluster{.labels = {{"env", "prod"}}};
  std::map<std::string, Summary> summaries_;
  std::map<std::string, Profile> cluster_profiles_;
  std::map<std::string, Profile> profiles_;
};

TEST(ParseClusterId, TakesOnlyNames) {
  EXPECT_EQ(ParseClusterId("capi/a/b.c").value(), (ClusterId{true, "a", "b.c"}));
  for (const char* text : {"a/b", "other/a/b", "sveltos//b", "sveltos/a/b,c=d", "sveltos/a/b/c"})
    EXPECT_FALSE(ParseClusterId(text).ok()) << text;
}

TEST_F(SveltosTest, ClaimsOnlyWhatASummaryHasManaged) {
  EXPECT_EQ(Ask().source, "ClusterProfile apps");
  EXPECT_EQ(Ask().version, "1.0.0");
  PutSummary(kNoEntry);
  EXPECT_EQ(intent(), "wanted");
  story_.release.binding.reset();
  EXPECT_EQ(Ask().engine, "");
}

TEST_F(SveltosTest, TheProfileDecidesWhatADeletedSummaryMeans) {
  PutSummary(kDeleted);
  const std::pair<const char*, const char*> cases[] = {
      {"{}", "wanted"},
      {R"({"status": {"matchingClusters": []}})", "wanted"},
      {kDeleted, "unwanted"},
      {kElsewhere, "unwanted"},
      {R"({"spec": {"clusterSelector": null}})", "unwanted"},
      {R"({"spec": {"clusterSelector": null,
                    "clusterRefs": [{"kind": "SveltosCluster", "namespace": "tenant", "name": "hosted"}]}})",
       "wanted"},
      {R"({"spec": {"clusterSelector": null,
                    "clusterRefs": [{"kind": "Cluster", "namespace": "tenant", "name": "hosted"}]}})",
       "unwanted"},
      {R"({"spec": {"clusterSelector": null, "setRefs": ["pool"]}})", "unknown"},
      {R"({"spec": {"clusterSelector": null, "setRefs": ["pool"]},
           "status": {"matchingClusters": [{"kind": "SveltosCluster", "namespace": "tenant", "name": "hosted"}]}})",
       "wanted"},
      {R"({"spec": {"clusterSelector": {"matchExpressions": [{"key": "x", "operator": "NotIn", "values": ["y"]}]}}})",
       "wanted"},
      {R"({"spec": {"clusterSelector": {"matchExpressions": [{"key": "env", "operator": "DoesNotExist"}]}}})",
       "unwanted"},
      {R"({"spec": {"clusterSelector": {"matchExpressions": [{"key": "x", "operator": "Near"}]}}})",
       "unknown"},
      {R"({"spec": {"clusterSelector": "env=prod"}})", "unknown"},
      {R"({"spec": {"clusterSelector": null, "stopMatchingBehavior": "LeavePolicies"}})", "left"},
      {R"({"spec": {"clusterSelector": null, "stopMatchingBehavior": "Archive"}})", "unknown"},
      {R"({"spec": {"clusterSelector": null, "syncMode": "DryRun"}})", "paused"},
      {R"({"spec": {"clusterSelector": null}, "metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})",
       "paused"},
  };
  for (const auto& [patch, expected] : cases) {
    PutProfile(patch);
    EXPECT_EQ(intent(), expected) << patch;
  }
}

TEST_F(SveltosTest, TheProfilesChartsDecideWhileItSelectsTheCluster) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"spec": {"helmCharts": null}})", "unwanted"},
      {R"({"spec": {"helmCharts": [], "stopMatchingBehavior": "LeavePolicies"}})", "unwanted"},
      {R"({"spec": {"helmCharts": [], "syncMode": "OneTime"}})", "wanted"},
      {R"({"spec": {"helmCharts": [{"release": "shop"}]}})", "unknown"},
      {R"({"spec": {"helmCharts": [{"releaseNamespace": "prod", "releaseName": "shop", "helmChartAction": "Uninstall"}]}})",
       "unwanted"},
      {R"({"spec": {"helmCharts": [{"releaseNamespace": "prod", "releaseName": "s{{ .x }}"}]}})", "wanted"},
      {R"({"spec": {"helmCharts": [{"releaseNamespace": "prod", "releaseName": "db-{{ .x }}"}]}})",
       "unwanted"},
  };
  for (const auto& [patch, expected] : cases) {
    PutProfile(patch);
    EXPECT_EQ(intent(), expected) << patch;
  }
}

TEST_F(SveltosTest, ANameThatRendersDifferentlyIsNoRequest) {
  PutProfile(R"({"spec": {"helmCharts": [{"releaseNamespace": "prod", "releaseName": "{{ .x }}"}]}})");
  PutSummary(kNoEntry);
  EXPECT_EQ(intent(), "unknown");
}

TEST_F(SveltosTest, ASummaryThatDryRunHasEmptiedIsNoRequest) {
  PutProfile(kElsewhere);
  PutSummary(R"({"spec": {"clusterProfileSpec": {"syncMode": "DryRun", "helmCharts": null}}})");
  EXPECT_EQ(intent(), "paused");
}

TEST_F(SveltosTest, OnlyAWithdrawalUnderWayIsConsent) {
  cluster_profiles_.clear();
  EXPECT_EQ(intent(), "unknown");
  PutSummary(kDeleted);
  EXPECT_EQ(intent(), "unwanted");
  summaries_.clear();
  EXPECT_EQ(intent(), "left");
}

TEST_F(SveltosTest, AClusterThatIsPausedOrGoneGivesNoConsent) {
  PutProfile(kDeleted);
  PutSummary(kDeleted);
  cluster_->paused = true;
  EXPECT_EQ(intent(), "paused");
  cluster_.reset();
  EXPECT_EQ(intent(), "unknown");
}

TEST_F(SveltosTest, APrerequisiteIsWantedWhileADependantSelectsTheCluster) {
  PutSummary(kDeleted);
  PutProfile(R"({"spec": {"clusterSelector": null, "dependsOn": ["middle"]}})");
  PutProfile(R"({"spec": {"clusterSelector": null, "helmCharts": null, "dependsOn": ["apps"]}})", "middle");
  EXPECT_EQ(intent(), "unwanted");
  PutProfile(R"({"spec": {"helmCharts": null, "dependsOn": ["middle"]}})", "top");
  EXPECT_EQ(intent(), "wanted");
}

TEST_F(SveltosTest, AnotherProfileTakesOver) {
  PutProfile(kDeleted);
  PutSummary(kDeleted);
  PutProfile(kElsewhere, "other");
  EXPECT_EQ(intent(), "unwanted");
  profiles_["local"] = ToProfile({{"spec", Spec()}});
  EXPECT_EQ(intent(), "wanted");
  EXPECT_EQ(Ask().source, "Profile tenant/local");
}

TEST_F(SveltosTest, ReportsTheFailureOfAnAttemptForItsOwnRecordsOnly) {
  const auto writer = [&](const char* patch) {
    const json feature = Merged(R"({"featureID": "Helm", "status": "Provisioning", "consecutiveFailures": 1,
                                    "hash": "aGFzaA==", "lastAppliedTime": "1970-01-01T00:01:00Z"})"_json,
                                patch);
    PutSummary(json{{"status", {{"featureSummaries", json::array({feature})}}}}.dump().c_str());
    return Ask().writer;
  };
  Record& record = story_.release.revisions.back().record;
  record.resource_version = "7";
  record.manager = "manager";
  EXPECT_EQ(writer("{}"), (EngineWriter{.wrote = "7", .failed = Time(Seconds(60))}));
  for (const char* patch :
       {R"({"hash": null})", R"({"consecutiveFailures": 0})", R"({"featureID": "Resources"})"})
    EXPECT_EQ(writer(patch).failed, Time{}) << patch;
  record.manager = "Helm";
  EXPECT_EQ(writer("{}"), EngineWriter{});
}

TEST_F(SveltosTest, WorksUntilItsFirstFailure) {
  PutSummary(R"({"status": {"featureSummaries": [{"featureID": "Helm", "status": "Provisioning"}]}})");
  EXPECT_TRUE(Ask().working);
  PutSummary(
      R"({"status": {"featureSummaries": [{"featureID": "Helm", "status": "Provisioning", "consecutiveFailures": 1}]}})");
  EXPECT_FALSE(Ask().working || Ask().gave_up);
  PutSummary(R"({"status": {"featureSummaries": [{"featureID": "Helm", "status": "FailedNonRetriable"}]}})");
  EXPECT_TRUE(Ask().gave_up);
}

}  // namespace
}  // namespace belay::adapters::sveltos
