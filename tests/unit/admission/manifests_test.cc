#include "agent/admission/manifests.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "agent/admission/parameter.h"

namespace belay::admission {
namespace {

using nlohmann::json;

TEST(AdmissionRules, AKindThatIsNotServedOrThatHealsAClusterEntersNone) {
  const Plurals plurals = {{{"", "Node"}, "nodes"}, {{"coordination.k8s.io", "Lease"}, "leases"}};
  core::GuardScope forged;
  for (auto* kinds : {&forged.object_kinds, &forged.hook_kinds, &forged.policy_hook_kinds})
    *kinds = {{"", "Node"}, {"coordination.k8s.io", "Lease"}, {"*", "*"}, {"no group", "Thing"}};
  EXPECT_EQ(AdmissionPolicyObject({}, forged, plurals).object, AdmissionPolicyObject({}, {}, plurals).object);
  EXPECT_EQ(WebhookConfiguration({}, forged, plurals, "").object,
            WebhookConfiguration({}, {}, plurals, "").object);
}

TEST(Format1, ANamespaceThatFilledTheParameterGivesWayToTheOthers) {
  json secret = {{"data", {{"data_PersistentVolumeClaim_a_db_a_shop", ""}, {"release_tenant_forged", ""}}}};
  for (int number = 0; number < 9'000; ++number)
    secret["data"][fmt::format("data_PersistentVolumeClaim_tenant_{:x>105}_tenant_forged", number)] = "";
  const Format1Keys kept = Format1KeysToKeep(secret);
  EXPECT_TRUE(kept.contains("data_PersistentVolumeClaim_a_db_a_shop"));
  EXPECT_TRUE(kept.contains("release_tenant_forged"));
  constexpr std::size_t kEtcdLimit = 1536 << 10;
  EXPECT_LT(ParameterSecret({}, kept, nullptr).dump().size() + core::kMaxParameterBytes, kEtcdLimit);
}

}  // namespace
}  // namespace belay::admission
