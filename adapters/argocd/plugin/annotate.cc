// Adds the annotations by which Argo CD keeps a safe order.
#include <absl/strings/numbers.h>

#include "adapters/argocd/marks.h"
#include "adapters/argocd/plugin/plugin.h"
#include "agent/core/teardown.h"
#include "agent/kube/object.h"

namespace belay::adapters::argocd {
namespace {

using kube::Annotation;
using kube::RefOf;

constexpr const char* kWave = "argocd.argoproj.io/sync-wave";
constexpr const char* kHookWeight = "helm.sh/hook-weight";

bool Has(const json& object, const char* annotation) {
  return At(object, "/metadata/annotations").contains(annotation);
}

bool HasWave(const json& object) { return Has(object, kWave) || Has(object, kHookWeight); }

// Of the hooks, only those of the phase Sync share the waves of ordinary objects.
bool IsInSyncPhase(const json& object) {
  return !IsHook(object) || Contains(Words(Annotation(object, kHook)), "Sync");
}

bool CanAnnotate(const json& object) {
  const json& annotations = At(object, "/metadata/annotations");
  return At(object, "/metadata").is_object() && (annotations.is_null() || annotations.is_object());
}

// Argo CD applies waves upwards and deletes them downwards, and waits for each to be healthy. So an object
// moves only where nothing in an earlier wave can be waiting for it: a claim, or a resource that another
// operator turns into a Secret, stays beside the workload that needs it.
class Waves {
 public:
  explicit Waves(const std::vector<json>& objects) {
    bool has_workload = false;
    bool has_subscription = false;
    for (const json& object : objects) {
      if (!IsInSyncPhase(object)) continue;
      const ObjectRef ref = RefOf(object, "");
      if (IsCrd(ref)) defined_.insert({Text(object, "/spec/group"), Text(object, "/spec/names/kind")});
      has_workload = has_workload || teardown::IsWorkload(ref);
      has_subscription = has_subscription || teardown::IsOlm(ref, "Subscription");
      if (!HasWave(object)) continue;
      int wave = 0;
      const std::string text = Annotation(object, Has(object, kWave) ? kWave : kHookWeight);
      if (!absl::SimpleAtoi(text, &wave)) wave = 0;
      users_waves_ = true;
      lowest_ = std::min<std::int64_t>(lowest_, wave);
      highest_ = std::max(highest_, wave);
    }
    installs_by_olm_ = has_subscription && !has_workload;
  }

  // Empty to stay in wave 0.
  std::optional<std::int64_t> For(const ObjectRef& ref) const {
    if (IsNamespace(ref) || IsCrd(ref)) return lowest_ - 2;
    const bool access = ref.group == "rbac.authorization.k8s.io" || teardown::IsOlm(ref, "OperatorGroup") ||
                        ref.group_kind() == GroupKind{"", "ServiceAccount"};
    // The user's own waves may place its namespace, or count on it being in wave 0.
    if (access) return users_waves_ ? std::nullopt : std::optional<std::int64_t>(-1);
    const bool operated =
        defined_.contains(ref.group_kind()) ||
        (installs_by_olm_ && !teardown::IsBuiltInGroup(ref.group) && ref.group != "operators.coreos.com");
    return operated && highest_ == 0 ? std::optional<std::int64_t>(1) : std::nullopt;
  }

 private:
  std::set<GroupKind> defined_;
  bool installs_by_olm_ = false;
  bool users_waves_ = false;
  std::int64_t lowest_ = 0;
  int highest_ = 0;
};

bool IsData(const ObjectRef& ref, const Parameters& parameters) {
  return IsDataKind(ref) || std::ranges::any_of(parameters.data_kinds, [&](const std::string& kind) {
           return kind == ref.kind || kind == ref.kind + "." + ref.group;
         });
}

void AskFirst(json& object) {
  std::string options = Annotation(object, kSyncOptions);
  const std::vector<std::string> given = Words(options);
  for (const std::string name : {"Prune", "Delete"}) {
    if (!OptionValue(given, name)) options += (options.empty() ? "" : ",") + name + "=confirm";
  }
  object["metadata"]["annotations"][kSyncOptions] = options;
}

}  // namespace

void Annotate(std::vector<json>& objects, const Parameters& parameters) {
  const Waves waves(objects);
  for (json& object : objects) {
    if (IsHook(object) || !CanAnnotate(object)) continue;
    const ObjectRef ref = RefOf(object, "");
    if (const auto wave = waves.For(ref); wave && parameters.sync_waves && !HasWave(object))
      object["metadata"]["annotations"][kWave] = std::to_string(*wave);
    if (parameters.confirm && IsData(ref, parameters)) AskFirst(object);
  }
}

}  // namespace belay::adapters::argocd
