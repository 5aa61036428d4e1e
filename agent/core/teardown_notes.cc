// What is said and remembered of a teardown's plan.

#include "agent/core/teardown.h"

namespace belay::teardown {

std::vector<Sighting> ObjectsToTrace(const Survey& survey, const Plan& plan) {
  std::set<ObjectRef> withheld;
  for (const Kept& kept : plan.kept) {
    if (kept.ours) withheld.insert(kept.ref);
  }
  std::vector<Sighting> traced;
  for (const Part& part : survey.composition.parts) {
    const Found* live = FindOrNull(survey.objects, part.ref);
    if (live == nullptr || (part.source != Source::kOlm && part.source != Source::kCrdFolder)) continue;
    const std::string& uid = live->object.uid;
    if (plan.going.contains(uid) || withheld.contains(part.ref)) traced.push_back({part.ref, uid});
  }
  for (const auto& [ref, found] : survey.objects) {
    if (IsVolume(ref) && (withheld.contains(ref) || Contains(plan.reclaimed, ref)))
      traced.push_back({ref, found.object.uid});
  }
  for (const Item& item : plan.awaited()) {
    if (HasCustomFinalizer(item.found.object) || IsNamespace(item.ref())) traced.push_back({item.ref(), ""});
  }
  for (const ObjectRef& service : plan.services) traced.push_back({service, ""});
  return traced;
}

Part PartOf(const Sighting& traced) {
  if (traced.uid.empty()) return {traced.ref, Source::kEarlierDependant};
  return {traced.ref, IsVolume(traced.ref) ? Source::kVolume : Source::kEarlierPlan, traced.uid};
}

std::string DescribeWave(const Wave& wave) {
  const std::vector<ObjectRef> refs = Transformed(wave.deletes, &Item::ref);
  return refs.empty() ? "wait for the dependants of what was deleted earlier" : "delete " + NameSome(refs);
}

std::string_view ReasonFor(Stage stage) {
  static const std::map<Stage, std::string_view> kReasons = {
      {Stage::kDeadWebhooks, "first, because it has no backend and fails the requests that it matches"},
      {Stage::kDependants, "before the operator's own resources, while its controllers run"},
      {Stage::kListed, "in the policy's order, while the controllers run"},
      {Stage::kOwnResources, "while the controllers that clear finalizers still run"},
      {Stage::kWebhooks, "after the finalizers have run, and before its backend stops"},
      {Stage::kSubscriptions, "before the operator, which OLM would otherwise install again"},
      {Stage::kWorkloads, "once nothing needs its controllers"},
      {Stage::kRest, "after the workloads that may use it"},
      {Stage::kAccess, "after the workloads that need its rights"},
      {Stage::kHookLeftovers, "after the last hook that may use it"},
      {Stage::kCrds, "once it has no instances"}};
  return stage >= Stage::kNamespaces ? "once it is empty" : kReasons.at(stage);
}

}  // namespace belay::teardown
