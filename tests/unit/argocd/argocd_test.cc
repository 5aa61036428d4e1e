#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "adapters/argocd/application.h"
#include "adapters/argocd/marks.h"
#include "adapters/argocd/plugin/plugin.h"
#include "agent/core/consent.h"
#include "agent/core/tracked.h"
#include "agent/kube/object.h"
#include "agent/runtime/resources.h"

namespace belay::adapters::argocd {
namespace {

using core::Work;
using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

json Synced(const char* patch = "{}") {
  json object = json::parse(R"({
    "metadata": {"namespace": "argocd", "name": "shop", "uid": "u1"},
    "status": {
      "history": [{"id": 4, "revision": "abc", "source": {"path": "apps/shop/"}}],
      "operationState": {"phase": "Succeeded", "finishedAt": "2025-01-01T00:00:10Z", "syncResult": {"revision": "abc"}},
      "sync": {"status": "Synced", "revision": "abc"},
      "health": {"status": "Healthy"},
      "reconciledAt": "2025-01-01T00:00:10Z"}})");
  object["status"].merge_patch(json::parse(patch));
  return object;
}

TEST(Application, HasASyncOnlyWhileTheClusterShowsIt) {
  EXPECT_EQ(ToApplication(Synced()).sync.value_or(Sync()).chart, "shop");
  for (const char* patch : {
           R"({"history": null})",
           R"({"operationState": {"phase": "Running"}})",
           R"({"operationState": {"operation": {"sync": {"dryRun": true}}}})",
           R"({"operationState": {"syncResult": {"revision": "partly-def"}}})",
           R"({"reconciledAt": "2025-01-01T00:00:09Z"})",
           R"({"sync": {"status": "OutOfSync"}})",
       }) {
    EXPECT_FALSE(ToApplication(Synced(patch)).sync) << patch;
  }
  const char* rolled_back =
      R"({"sync": {"status": "OutOfSync", "revision": "def"}, "reconciledAt": "2025-01-01T00:00:11Z"})";
  const char* healed = R"({"operationState": {"operation": {"sync": {"resources": [{}]}}}})";
  for (const char* patch : {rolled_back, healed}) EXPECT_TRUE(ToApplication(Synced(patch)).sync) << patch;
}

TEST(Application, IsNotHealthyBesideAnError) {
  const Application application = ToApplication(Synced(R"({"conditions": [{"type": "ComparisonError"}]})"));
  EXPECT_FALSE(application.sync.value_or(Sync{.healthy = true}).healthy);
}

TEST(Application, OfAnyShapeIsReadAsWanted) {
  for (
      const char* text :
      {"{}",
       R"({"spec": {"sources": 1}, "status": {"history": [1], "resources": "x", "conditions": {"a": 1}}})"}) {
    const Application application = ToApplication(json::parse(text));
    EXPECT_EQ(Describe({}, &application).intent, Intent::kWanted);
  }
}

TEST(Names, MatchBetweenThePluginAndTheAgent) {
  EXPECT_EQ(KeyOfInstance("shop", "argocd"), (ReleaseKey{"argocd", "shop"}));
  EXPECT_EQ(KeyOfInstance("team_shop:apps/Deployment:a/b_c", "argocd"), (ReleaseKey{"team", "shop"}));
  const std::string start(100, 'a');
  EXPECT_TRUE(runtime::IsReleaseName(KeyOf("argocd", start + "1").name));
  EXPECT_TRUE(IsShortened(KeyOf("argocd", start + "1")));
  EXPECT_NE(KeyOf("argocd", start + "1"), KeyOf("argocd", start + "2"));
}

Marks MarksOf(const json& annotations, const Tracking& tracking = {.id = "shop"}) {
  return ReadMarks(tracking, {{"metadata", {{"name", "a:b"}, {"annotations", annotations}}}},
                   {"", "Namespace"});
}

TEST(Marks, TellOwnIdsFromCopiesAndOthers) {
  constexpr const char* kId = "argocd.argoproj.io/tracking-id";
  EXPECT_TRUE(MarksOf({{kId, "shop:/Namespace:store/a:b"}}).own);
  const Marks copied = MarksOf({{kId, "shop:apps/Deployment:store/a:b"}});
  EXPECT_TRUE(copied.tracked && !copied.own);
  EXPECT_FALSE(MarksOf({{kId, "shop-2:/Namespace:store/a:b"}}).tracked);
  EXPECT_FALSE(MarksOf({{kId, "shop:/Namespace:store/a:b"}}, {.id = "shop", .installation = "east"}).tracked);
}

TEST(Marks, ReadHooksAndOptions) {
  const Marks mixed = MarksOf({{"helm.sh/hook", "pre-install, pre-delete"}});
  EXPECT_TRUE(mixed.delete_hook && !mixed.delete_only && !mixed.recycled);
  EXPECT_TRUE(MarksOf(json::object(), {.keeps_all = true}).kept);
  EXPECT_FALSE(MarksOf({{kSyncOptions, "Replace=true, Delete=confirm"}}, {.keeps_all = true}).kept);
}

json Object(const char* version, const char* kind, const json& annotations = nullptr) {
  return {{"apiVersion", version},
          {"kind", kind},
          {"metadata", {{"name", "it"}, {"annotations", annotations}}},
          {"spec", {{"group", "a.io"}, {"names", {{"kind", "Own"}}}}}};
}

std::vector<std::string> WavesOf(std::vector<json> objects) {
  Annotate(objects, {});
  std::vector<std::string> waves;
  waves.reserve(objects.size());
  for (const json& object : objects)
    waves.push_back(kube::Annotation(object, "argocd.argoproj.io/sync-wave"));
  return waves;
}

TEST(Waves, MoveOnlyWhatNothingEarlierCanWaitFor) {
  const json crd = Object("apiextensions.k8s.io/v1", "CustomResourceDefinition");
  const json subscription = Object("operators.coreos.com/v1alpha1", "Subscription");
  const json workload = Object("apps/v1", "Deployment");
  const json account = Object("v1", "ServiceAccount");
  const json own = Object("a.io/v1", "Own");
  const json other = Object("b.io/v1", "ExternalSecret");
  EXPECT_THAT(WavesOf({crd, account, workload, Object("v1", "PersistentVolumeClaim"), own, other}),
              ElementsAre("-2", "-1", "", "", "1", ""));
  EXPECT_THAT(WavesOf({Object("v1", "Namespace"), subscription, other}), ElementsAre("-2", "", "1"));
  EXPECT_THAT(WavesOf({subscription, workload, other}), ElementsAre("", "", ""));

  const auto in_wave = [](const char* wave) {
    return Object("v1", "Secret", {{"argocd.argoproj.io/sync-wave", wave}});
  };
  EXPECT_THAT(WavesOf({crd, account, own, in_wave("-5"), in_wave("3")}),
              ElementsAre("-7", "", "", "-5", "3"));
  EXPECT_THAT(WavesOf({Object("v1", "ServiceAccount", {{"helm.sh/hook", "pre-install"}})}), ElementsAre(""));
}

class Tracked : public testing::Test {
 protected:
  ReleaseSnapshot Stand() const {
    return {.release = std::make_shared<Release>(release_),
            .permits = permits_,
            .desired = desired_,
            .now = kNow};
  }

  std::string Delete(const char* kind, bool by_uid = false, bool cascading = true) const {
    const core::ObjectRequest request{.object = {.ref = {"", kind, "store", "it"}}, .by_uid = by_uid};
    core::ObjectRequest marked = request;
    marked.cascading = cascading;
    marked.marks = {.tracked = true, .own = true};
    core::RefusedUninstalls none;
    const core::Verdict verdict = core::AdmitObject(Stand(), {}, marked, none);
    return verdict.denial ? ToString(*verdict.denial) : "";
  }

  void Observe(const std::string& install, const std::string& sync, bool healthy) {
    Observation seen{.tracking = {.install = install, .present = true}, .healthy = healthy};
    seen.synced = {.revision = static_cast<int>(release_.revisions.size()) + 1,
                   .install = install,
                   .status = HelmStatus::kDeployed,
                   .resource_version = sync};
    core::FoldTracked(release_, seen, "body", kNow);
  }

  static constexpr Time kNow{Seconds{1000}};
  static constexpr const char* kClaim = "PersistentVolumeClaim";
  Release release_{.key = {"argocd", "shop"},
                   .level = Level::kProtected,
                   .tracking = Tracking{.install = "u1", .created = kNow - Seconds(100), .present = true}};
  std::vector<Permit> permits_;
  Desired desired_{.engine = kEngine, .intent = Intent::kUnwanted};
  const Permit permit_{.name = "p", .created = kNow, .expires = kNow + Seconds(60)};
};

TEST_F(Tracked, ADeletionIsHeldThenOrderedThenHandedOver) {
  EXPECT_THAT(Delete("ConfigMap"), HasSubstr("nobody has permitted"));
  EXPECT_THAT(Delete("ConfigMap", true, false), HasSubstr("nobody has permitted"));
  EXPECT_EQ(core::NextRemovalStep(Stand()), Work::kNone);
  permits_ = {permit_};
  EXPECT_EQ(core::NextRemovalStep(Stand()), Work::kBeginRemoval);

  permits_.clear();
  release_.removal = {.began = kNow, .covers_data = true};
  EXPECT_EQ(core::NextRemovalStep(Stand()), Work::kTearDown);
  EXPECT_THAT(Delete(kClaim), HasSubstr("in order"));
  EXPECT_EQ(Delete(kClaim, true), "");
  EXPECT_THAT(Delete("Namespace", true), HasSubstr("in order"));
  EXPECT_EQ(Delete("ConfigMap", false, false), "");

  release_.removal = {.began = kNow, .covers_data = true, .handed_over = true};
  EXPECT_EQ(core::NextRemovalStep(Stand()), Work::kNone);
  EXPECT_EQ(Delete(kClaim), "");
}

TEST_F(Tracked, NothingIsTornDownBeforeTheHooksOrWithoutACascade) {
  release_.removal = {.began = kNow};
  desired_.working = true;
  EXPECT_EQ(core::NextRemovalStep(Stand()), Work::kNone);
  for (const Intent intent : {Intent::kLeft, Intent::kUnknown, Intent::kWanted}) {
    desired_ = {.engine = kEngine, .intent = intent};
    EXPECT_EQ(core::NextRemovalStep(Stand()), Work::kNone);
  }
}

TEST_F(Tracked, APermitOlderThanTheApplicationIsVoid) {
  permits_ = {permit_};
  permits_[0].created = kNow - Seconds(101);
  EXPECT_THAT(Delete(kClaim), HasSubstr("nobody has permitted"));
}

TEST_F(Tracked, ARemovalLapsesWhileTheApplicationIsWanted) {
  release_.removal = {.began = kNow - Seconds(61), .covers_data = true};
  release_.binding = {.intent = Intent::kWanted};
  EXPECT_FALSE(core::RemovalHolds(Stand()));
  release_.binding = {.intent = Intent::kUnwanted};
  EXPECT_TRUE(core::RemovalHolds(Stand()));
}

TEST_F(Tracked, ANewApplicationInheritsNoRemoval) {
  Observe("u1", "0", false);
  Observe("u1", "0", true);
  Observe("u1", "0", false);
  ASSERT_EQ(release_.revisions.size(), 1);
  EXPECT_TRUE(release_.revisions[0].good);

  release_.removal = {.began = kNow, .covers_data = true};
  Observe("u2", "0", false);
  EXPECT_EQ(release_.revisions.size(), 2);
  EXPECT_FALSE(release_.removal);
}

}  // namespace
}  // namespace belay::adapters::argocd
