// The adapters of k3s and Flux.
#include "adapters/flux/adapter.h"
#include "adapters/k3s/adapter.h"
#include "tests/unit/core/builders.h"

namespace belay::adapters {
namespace {

using enum Intent;

json Patched(json object, const char* patch) {
  object.merge_patch(json::parse(patch));
  return object;
}

class InClusterTest : public testing::Test {
 protected:
  InClusterTest() { story_.Deploy({}); }

  Desired K3s(const char* patch) const {
    const json chart =
        R"({"metadata": {"namespace": "kube-system", "name": "shop"}, "spec": {"targetNamespace": "prod"}})"_json;
    return k3s::Describe(story_.release, {{"kube-system/shop", k3s::ToHelmChart(Patched(chart, patch))}});
  }

  static flux::HelmRelease HelmRelease(const char* patch) {
    return flux::ToHelmRelease(Patched(R"({"metadata": {"namespace": "prod", "name": "shop"}, "spec": {},
        "status": {"storageNamespace": "prod", "history": [{"name": "shop", "namespace": "prod"}]}})"_json,
                                       patch));
  }
  Desired Flux(const char* patch) const {
    return flux::Describe(story_.release, {{"prod/shop", HelmRelease(patch)}});
  }

  core::Story story_;
};

TEST_F(InClusterTest, OnlyTheDeletionOfAHelmChartIsAWishToUninstall) {
  core::Bind(story_.release, K3s("{}"), story_.now);
  EXPECT_EQ(K3s("{}").intent, kWanted);
  EXPECT_EQ(K3s(R"({"metadata": {"deletionTimestamp": "x"}})").intent, kUnwanted);
  EXPECT_EQ(
      K3s(R"({"metadata": {"deletionTimestamp": "x", "annotations": {"helmcharts.helm.cattle.io/unmanaged": ""}}})")
          .intent,
      kPaused);
  EXPECT_EQ(K3s(R"({"spec": {"targetNamespace": "other"}})").intent, kLeft);
  EXPECT_EQ(K3s(R"({"spec": {"targetNamespace": 1}})").intent, kUnknown);
  EXPECT_EQ(k3s::Describe(story_.release, {}).intent, kLeft);
}

TEST_F(InClusterTest, AHelmChartInConfigMapsIsAnotherRelease) {
  EXPECT_EQ(K3s(R"({"spec": {"driver": "configmap"}})").engine, "");
}

TEST_F(InClusterTest, FluxNamesAReleaseAfterItsTargetAndShortensIt) {
  EXPECT_EQ(HelmRelease(R"({"spec": {"targetNamespace": "apps"}})").asked.release,
            (ReleaseKey{"prod", "apps-shop"}));
  const std::string name =
      HelmRelease(R"({"spec": {"targetNamespace": "a-namespace-whose-name-is-too-long-for-a-helm-release"}})")
          .asked.release.name;
  EXPECT_THAT(name, testing::MatchesRegex("a-namespace-whose-name-is-too-long-for-a-[0-9a-f]{12}"));
}

TEST_F(InClusterTest, FluxUninstallsForAnotherNameOrNamespaceUnlessSuspended) {
  for (const char* patch :
       {R"({"spec": {"releaseName": "next"}})", R"({"spec": {"storageNamespace": "next"}})",
        R"({"spec": {"releaseName": "shop", "targetNamespace": "next"}})",
        R"({"metadata": {"deletionTimestamp": "x"}})"})
    EXPECT_EQ(Flux(patch).intent, kUnwanted) << patch;
  EXPECT_EQ(Flux(R"({"spec": {"releaseName": "next", "suspend": true}})").intent, kPaused);
  EXPECT_EQ(Flux(R"({"metadata": {"deletionTimestamp": "x"}, "spec": {"suspend": true}})").intent, kLeft);
  EXPECT_EQ(Flux(R"({"spec": {"releaseName": ["next"], "storageNamespace": "next"}})").intent, kUnknown);
  EXPECT_EQ(Flux(R"({"spec": {"kubeConfig": {}}})").engine, "");
}

TEST_F(InClusterTest, AHelmReleaseThatTakesOverKeepsTheRelease) {
  const Desired desired = flux::Describe(
      story_.release,
      {{"prod/shop", HelmRelease(R"({"metadata": {"deletionTimestamp": "x"}})")},
       {"prod/next",
        HelmRelease(R"({"metadata": {"name": "next"}, "spec": {"releaseName": "shop"}, "status": null})")}});
  EXPECT_EQ(desired.intent, kWanted);
  EXPECT_TRUE(desired.uninstalls_first);
}

}  // namespace
}  // namespace belay::adapters
