#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "agent/core/teardown.h"
#include "agent/core/teardown_storage.h"

namespace belay::teardown {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum Source;

const ReleaseKey kOurs{"ops", "operator"};
const ReleaseKey kTheirs{"shop", "db"};
constexpr Time kInstalled{Seconds(1'000'000)};

const ObjectRef kOperator{"apps", "Deployment", "ops", "operator"};
const ObjectRef kService{"", "Service", "ops", "service"};
const ObjectRef kAccount{"", "ServiceAccount", "ops", "account"};
const ObjectRef kWebhook{"admissionregistration.k8s.io", "ValidatingWebhookConfiguration", "", "webhook"};
const ObjectRef kCrd{"apiextensions.k8s.io", "CustomResourceDefinition", "", "crd"};
const ObjectRef kHomeNamespace{"", "Namespace", "", "ops"};
const ObjectRef kClaim{"", "PersistentVolumeClaim", "ops", "claim"};

ObjectRef Database(const std::string& name) { return {"example.com", "Database", "shop", name}; }
ObjectRef ConfigMap(const std::string& name) { return {"", "ConfigMap", "ops", name}; }

class TeardownTest : public ::testing::Test {
 protected:
  Found& Live(const ObjectRef& ref) {
    return survey_.objects[ref] = {
               .object = {.ref = ref, .uid = "uid-" + ref.name, .created = kInstalled + 1s}};
  }

  Found& Add(const ObjectRef& ref, Source source = kManifest, int rank = 0) {
    Found& found = Live(ref);
    if (source == kManifest) found.object.mark = kOurs;
    if (source == kHook) found.object.hook_events = {"post-install"};
    const bool by_uid = source == kMadeByHook || source == kOlm;
    survey_.composition.parts.push_back({ref, source, by_uid ? found.object.uid : "", false, rank});
    return found;
  }

  static Found& Held(Found& found) {
    found.object.finalizers = {"example.com/cleanup"};
    return found;
  }

  static Found& Owned(Found& found, const ObjectRef& owner) {
    found.object.owners.push_back({owner, "uid-" + owner.name});
    return found;
  }

  void AddOperator() {
    for (const ObjectRef& ref : {kOperator, kService, kAccount}) Add(ref);
    Add(kCrd, kCrdFolder).defines = Database("").group_kind();
  }

  Plan Planned() const { return PlanTeardown(survey_, options_); }

  // The waves, with awaited objects in brackets.
  std::string Order() const {
    std::vector<std::string> waves;
    for (const Wave& wave : Planned().waves) {
      std::vector<std::string> names;
      names.reserve(wave.deletes.size() + wave.awaited.size());
      for (const Item& item : wave.deletes) names.push_back(item.found.object.ref.name);
      for (const Item& item : wave.awaited) names.push_back("(" + item.found.object.ref.name + ")");
      waves.push_back(fmt::to_string(fmt::join(names, " ")));
    }
    return fmt::to_string(fmt::join(waves, " > "));
  }

  std::string WhyKept(const ObjectRef& ref) const {
    const Plan plan = Planned();
    const auto kept = std::ranges::find(plan.kept, ref, &Kept::ref);
    return kept == plan.kept.end() ? "not kept" : kept->why;
  }

  Survey survey_{
      .composition = {
          .release = kOurs, .installed = kInstalled, .first_installed = kInstalled, .writers = {"helm"}}};
  Options options_;
};

TEST_F(TeardownTest, AnOperatorOutlivesAllThatNeedsIt) {
  AddOperator();
  Held(Live(Database("users")));
  Held(Add(Database("own")));
  Live(kWebhook).services = {kService};
  Add(ConfigMap("hook"), kHook);
  Add(kHomeNamespace, kHome);
  survey_.objects.at(kCrd).writers = {"helm"};
  options_ = {.crds = true, .namespaces = true};
  EXPECT_EQ(Order(), "users > own > webhook > operator > service > account > hook > crd > ops");
}

TEST_F(TeardownTest, AFailClosedWebhookWithNoBackendGoesFirst) {
  Add(kService);
  Held(Add(Database("own")));
  Found& webhook = Add(kWebhook);
  webhook.unserved = true;
  EXPECT_EQ(Order(), "own > webhook > service");
  webhook.fails_closed = true;
  EXPECT_EQ(Order(), "webhook > own > service");
}

TEST_F(TeardownTest, AWebhookThatAlsoCallsSomeoneElseStaysWithAWarning) {
  Add(kService);
  Live(kWebhook).services = {kService, {"", "Service", "shop", "other"}};
  EXPECT_EQ(Order(), "service");
  EXPECT_THAT(Planned().warnings, ElementsAre(HasSubstr("webhook stays, and calls Service ops/service")));
}

TEST_F(TeardownTest, AUsersResourceWithNoFinalizerGoesOnlyWithItsCrd) {
  AddOperator();
  Live(Database("users"));
  EXPECT_EQ(Order(), "operator > service > account");
  EXPECT_EQ(WhyKept(kCrd), "CRDs go only with --crds");
  options_.crds = true;
  EXPECT_EQ(Order(), "users > operator > service > account > crd");
}

TEST_F(TeardownTest, AnotherReleasesInstanceKeepsTheCrdAndItsOtherInstances) {
  AddOperator();
  Live(Database("users"));
  Held(Live(Database("theirs"))).object.mark = kTheirs;
  options_.crds = true;
  EXPECT_EQ(Order(), "operator > service > account");
  EXPECT_THAT(WhyKept(kCrd), HasSubstr("of release shop/db still uses it"));
  EXPECT_THAT(WhyKept(Database("theirs")), HasSubstr("nothing will be left to clear its finalizers"));
}

TEST_F(TeardownTest, ACrdThatIsSharedOlderOrKeptLeavesUsersResourcesAlone) {
  AddOperator();
  Held(Live(Database("users")));
  options_.crds = true;
  const Survey original = survey_;
  survey_.composition.shared[kCrd] = "release shop/db";
  EXPECT_EQ(WhyKept(kCrd), "release shop/db uses it too");
  EXPECT_EQ(Order(), "operator > service > account");
  survey_ = original;
  survey_.objects.at(kCrd).object.created = kInstalled - 1h;
  EXPECT_EQ(WhyKept(kCrd), "it existed before the release");
  EXPECT_EQ(Order(), "operator > service > account");
  survey_ = original;
  survey_.objects.at(kCrd).object.keep = true;
  EXPECT_EQ(Order(), "operator > service > account");
}

TEST_F(TeardownTest, ACrdThatHelmInstalledJustBeforeTheRecordIsTheReleases) {
  Found& crd = Add(kCrd, kCrdFolder);
  crd.defines = Database("").group_kind();
  crd.object.created = kInstalled - 5s;
  options_.crds = true;
  crd.writers = {"kubectl-create"};
  EXPECT_EQ(Order(), "");
  crd.writers = {"helm"};
  EXPECT_EQ(Order(), "crd");
}

TEST_F(TeardownTest, WhatCannotBeListedIsNotTakenForEmpty) {
  AddOperator();
  Add(kHomeNamespace, kHome);
  options_ = {.crds = true, .namespaces = true};
  survey_.unread[Database("").group_kind()] = "forbidden";
  survey_.unread_namespaces["ops"] = "forbidden";
  EXPECT_EQ(Order(), "operator > service > account");
}

TEST_F(TeardownTest, ANamespaceStaysForAnythingButWhatTheClusterPutThere) {
  Add(kHomeNamespace, kHome);
  options_.namespaces = true;
  Live(ConfigMap("root-ca")).ambient = true;
  Found& record = Live({"", "Secret", "ops", "record"});
  record.record_of = kOurs;
  EXPECT_EQ(Order(), "ops");
  record.record_of = ReleaseKey{"ops", "other"};
  EXPECT_EQ(WhyKept(kHomeNamespace), "it holds Secret ops/record");
}

TEST_F(TeardownTest, ARecordsWordAloneDeletesNothing) {
  Add(ConfigMap("unmarked")).object.mark.reset();
  Add(ConfigMap("theirs")).object.mark = kTheirs;
  Add(ConfigMap("no-hook"), kHook).object.hook_events.clear();
  Add(ConfigMap("older"), kPolicy).object.created = kInstalled - 1s;
  Add(ConfigMap("replaced"), kMadeByHook).object.uid = "another";
  Add({"", "Namespace", "", "kube-system"});
  options_.namespaces = true;
  EXPECT_EQ(Order(), "");
}

TEST_F(TeardownTest, DataAndGuessesGoOnlyWhenConfirmedAndKeepOutweighsThat) {
  Add(kClaim, kMadeByHook);
  Add({"", "Secret", "ops", "password"}, kHook);
  Add(ConfigMap("described"), kHookConfigMap);
  Add(ConfigMap("keep")).object.keep = true;
  EXPECT_EQ(Order(), "");
  for (const auto& [ref, found] : survey_.objects) options_.confirmed.push_back({"", ref.kind, "", ref.name});
  EXPECT_EQ(Order(), "described claim > password");
}

TEST_F(TeardownTest, NothingMadeAfterAnUninstallIsItsLeftover) {
  Add(kCrd, kCrdFolder).defines = Database("").group_kind();
  Live(Database("later")).object.created = kInstalled + 2h;
  Add(ConfigMap("later-hook"), kHook).object.created = kInstalled + 2h;
  Add(ConfigMap("hook"), kHook);
  survey_.composition.uninstalled = kInstalled + 1h;
  options_.crds = true;
  EXPECT_EQ(Order(), "hook");
}

TEST_F(TeardownTest, FinalizedDependantsAreAwaitedWithTheirOwnerEvenByALaterTeardown) {
  AddOperator();
  Add(Database("own"));
  const ObjectRef cni{"", "ServiceAccount", "shop", "cni"};
  Owned(Held(Live(cni)), Database("own"));
  EXPECT_EQ(Order(), "own (cni) > operator > service > account");

  std::ranges::transform(ObjectsToTrace(survey_, Planned()), std::back_inserter(survey_.composition.parts),
                         PartOf);
  survey_.objects.erase(Database("own"));
  survey_.objects.at(cni).object.terminating = true;
  EXPECT_EQ(Order(), "(cni) > operator > service > account");
  // The operator released it instead.
  survey_.objects.at(cni).object = {.ref = cni, .uid = "uid-cni"};
  EXPECT_EQ(Order(), "operator > service > account");
}

TEST_F(TeardownTest, AClaimThatGoesWithItsOwnerIsWarnedOf) {
  Add(Database("own"));
  Owned(Live(kClaim), Database("own"));
  EXPECT_THAT(Planned().warnings,
              ElementsAre("PersistentVolumeClaim ops/claim goes too: Database shop/own owns it"));
}

TEST_F(TeardownTest, AnAbandonedObjectKeepsItsCrdAndNamespace) {
  AddOperator();
  Held(Add({"example.com", "Database", "ops", "own"})).object.terminating = true;
  Add(kHomeNamespace, kHome);
  options_ = {.crds = true, .namespaces = true, .abandoned = {"uid-own"}};
  EXPECT_EQ(Order(), "operator > service > account");
}

TEST_F(TeardownTest, APolicysOrderComesBeforeOlms) {
  Add({"operators.coreos.com", "OperatorGroup", "ops", "group"});
  Add({"operators.coreos.com", "ClusterServiceVersion", "ops", "csv"}, kOlm);
  Add({"operators.coreos.com", "Subscription", "ops", "subscription"});
  Add(Database("a-second"), kPolicy, 2);
  Add(Database("z-first"), kPolicy, 1);
  EXPECT_EQ(Order(), "z-first > a-second > subscription > csv > group");
}

TEST_F(TeardownTest, WhatAnEarlierRevisionListedGoesOnlyWithTheReleasesMarks) {
  Ledger ledger;
  for (const char* name : {"marked", "unmarked", "adopted", "spared"}) {
    Live(ConfigMap(name)).object.mark = kOurs;
    ledger.former.push_back({.ref = ConfigMap(name), .keep = name == std::string("spared")});
  }
  survey_.objects.at(ConfigMap("unmarked")).object.mark.reset();
  survey_.objects.at(ConfigMap("adopted")).object.mark = kTheirs;
  AddLedgerParts(survey_.composition, ledger);
  EXPECT_EQ(Order(), "marked");
  EXPECT_THAT(WhyKept(ConfigMap("unmarked")), HasSubstr("lacks the release's marks"));
  EXPECT_EQ(WhyKept(ConfigMap("adopted")), "it belongs to release shop/db");
  EXPECT_THAT(WhyKept(ConfigMap("spared")), HasSubstr("keep"));
}

TEST_F(TeardownTest, TheLedgerDoesNotMakeAnOlderCrdTheReleases) {
  Found& crd = Live(kCrd);
  crd.defines = Database("").group_kind();
  crd.writers = {"helm"};
  AddLedgerParts(survey_.composition, {.data = {{kCrd, Origin::kCrdFolder, 0, Existence::kLive, "uid-crd"}}});
  options_.crds = true;
  EXPECT_EQ(Order(), "crd");
  crd.object.created = kInstalled - 1h;
  EXPECT_EQ(WhyKept(kCrd), "it existed before the release");
}

TEST_F(TeardownTest, AVolumeFollowsItsClaimAndIsNeverDeletedForBeingTraced) {
  const ObjectRef volume{"", "PersistentVolume", "", "volume"};
  Add(kClaim).volume = volume.name;
  Live(volume);
  EXPECT_THAT(Planned().reclaimed, ElementsAre(volume));
  survey_.objects.at(volume).retained = true;
  EXPECT_THAT(WhyKept(volume), HasSubstr("Retain"));

  survey_.composition.parts = Transformed(ObjectsToTrace(survey_, Planned()), PartOf);
  survey_.objects.erase(kClaim);
  EXPECT_EQ(Order(), "");
  EXPECT_THAT(WhyKept(volume), HasSubstr("Retain"));
}

TEST(StorageProviderTest, AClassOrARightAloneMakesNoProvider) {
  StorageEvidence evidence{
      .provisioners = {"disk.io"}, .workloads = {"app"}, .settings = {"topology.disk.io/zone"}};
  EXPECT_FALSE(Provides(evidence, "disk.io"));
  evidence.may_create_volumes = true;
  EXPECT_TRUE(Provides(evidence, "disk.io"));
  EXPECT_FALSE(Provides(evidence, "other.io"));
  evidence.drivers["disk.io"] = {};
  EXPECT_FALSE(Provides(evidence, "disk.io"));
  evidence.settings = {"--driver=disk.io"};
  EXPECT_TRUE(Provides(evidence, "disk.io"));
  evidence.drivers["disk.io"].foreign = true;
  EXPECT_FALSE(Provides(evidence, "disk.io"));
}

TEST(StorageProviderTest, ADriverMadeAtRunTimeTakesTheRightToMakeIt) {
  StorageEvidence evidence{.drivers = {{"disk.io", {.created = kInstalled}}},
                           .workloads = {"manager"},
                           .settings_beside = {"/plugins/disk.io/"}};
  EXPECT_FALSE(Provides(evidence, "disk.io"));
  evidence.may_create_drivers = kInstalled;
  EXPECT_TRUE(Provides(evidence, "disk.io"));
  evidence.may_create_drivers = kInstalled + 1s;
  EXPECT_FALSE(Provides(evidence, "disk.io"));
  evidence.drivers["disk.io"].managers = {"manager"};
  EXPECT_TRUE(Provides(evidence, "disk.io"));
}

TEST(HookOutcomeTest, OnlyAHookThatNeverRanIsUnrunnable) {
  using enum HookOutcome;
  EXPECT_EQ(JudgeHook({.obstacle = "no image", .obstructed_for = 1s}), kWaiting);
  EXPECT_EQ(JudgeHook({.obstacle = "no image", .obstructed_for = 5s}), kUnrunnable);
  EXPECT_EQ(JudgeHook({.obstacle = "no node", .obstructed_for = 1s, .nodeless = true}), kUnrunnable);
  EXPECT_EQ(JudgeHook({.ended = true}), kUnrunnable);
  EXPECT_EQ(JudgeHook({.ran = true, .obstacle = "no node", .obstructed_for = 1h, .nodeless = true}),
            kWaiting);
  EXPECT_EQ(JudgeHook({.ended = true, .ran = true, .obstacle = "no node", .obstructed_for = 1h}), kVeto);
  EXPECT_EQ(JudgeHook({.failed = true}), kVeto);
}

TEST(StallTest, ARunningControllerIsNeverAbandoned) {
  using enum Controller;
  using enum Patience;
  EXPECT_EQ(JudgeStall({kRunning, 1h, 1s, true, true}), kWait);
  EXPECT_EQ(JudgeStall({kRunning, 1h, 0s, true, true}), kStop);
  EXPECT_EQ(JudgeStall({kDown, 1s, 5min, true}), kWait);
  EXPECT_EQ(JudgeStall({kDown, 2s, 5min, false}), kStop);
  EXPECT_EQ(JudgeStall({kDown, 2s, 5min, true}), kAbandon);
  EXPECT_EQ(JudgeStall({kUnknown, 1min, 4min, false}), kWait);
  EXPECT_EQ(JudgeStall({kUnknown, 30s, 4min, true}), kAbandon);
  EXPECT_EQ(JudgeStall({kUnknown, 5s, 5s, true}), kAbandon);
}

}  // namespace
}  // namespace belay::teardown
