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
  for (const Wave& wave : plan.waves) {
    for (const Item& item : wave.awaited) {
      const LiveObject& object = item.found.object;
      if (HasCustomFinalizer(object) || IsNamespace(object.ref)) traced.push_back({object.ref, ""});
    }
  }
  for (const ObjectRef& service : plan.services) traced.push_back({service, ""});
  return traced;
}

Part PartOf(const Sighting& traced) {
  return {traced.ref, traced.uid.empty() ? Source::kEarlierDependant : Source::kEarlierPlan, traced.uid};
}

std::string DescribeWave(const Wave& wave) {
  const std::vector<ObjectRef> refs = Transformed(wave.deletes, &Item::ref);
  return refs.empty() ? "wait for the dependants of what was deleted earlier" : "delete " + NameSome(refs);
}

std::string_view ReasonFor(Stage stage) {
  switch (stage) {
    case Stage::kDeadWebhooks:
      return "first, because it has no backend and fails the requests that it matches";
    case Stage::kDependants:
      return "before the operator's own resources, while its controllers run";
    case Stage::kListed:
      return "in the policy's order, while the controllers run";
    case Stage::kOwnResources:
      return "while the controllers that clear finalizers still run";
    case Stage::kWebhooks:
      return "after the finalizers have run, and before its backend stops";
    case Stage::kSubscriptions:
      return "before the operator, which OLM would otherwise install again";
    case Stage::kWorkloads:
      return "once nothing needs its controllers";
    case Stage::kRest:
      return "after the workloads that may use it";
    case Stage::kAccess:
      return "after the workloads that need its rights";
    case Stage::kHookLeftovers:
      return "after the last hook that may use it";
    case Stage::kCrds:
      return "once it has no instances";
    case Stage::kNamespaces:
    case Stage::kHome:
      break;
  }
  return "once it is empty";
}

}  // namespace belay::teardown
