#include "agent/model/record.h"

namespace belay {
namespace {

// In the order of HelmStatus.
constexpr std::array<std::string_view, 9> kStatusNames = {
    "unknown",     "deployed",        "superseded",      "failed",          "uninstalling",
    "uninstalled", "pending-install", "pending-upgrade", "pending-rollback"};

bool IsDeleteEvent(const std::string& event) { return event == "pre-delete" || event == "post-delete"; }

}  // namespace

std::string_view ToString(HelmStatus status) { return kStatusNames.at(static_cast<std::size_t>(status)); }

HelmStatus ParseHelmStatus(std::string_view text) {
  return ParseEnum(text, HelmStatus::kPendingRollback).value_or(HelmStatus::kUnknown);
}

bool IsPending(HelmStatus status) {
  return status == HelmStatus::kPendingInstall || status == HelmStatus::kPendingUpgrade ||
         status == HelmStatus::kPendingRollback;
}

bool IsUninstall(HelmStatus status) {
  return status == HelmStatus::kUninstalling || status == HelmStatus::kUninstalled;
}

bool Hook::Serves(std::string_view event) const { return Contains(events, event); }
bool Hook::ReplacesObject() const {
  return !IsCrd(object.ref) && (delete_policies.empty() || Contains(delete_policies, "before-hook-creation"));
}

bool Hook::IsScratch() const {
  return Contains(delete_policies, "hook-succeeded") || (Serves("test") && events.size() == 1);
}

bool Hook::ServesDelete() const { return std::ranges::any_of(events, IsDeleteEvent); }
bool Hook::ServesOnlyDelete() const { return !events.empty() && std::ranges::all_of(events, IsDeleteEvent); }

const ManifestObject* Contents::FindObject(const ObjectRef& ref) const {
  return FindIf(objects, [&](const ManifestObject& object) { return SameObject(object.ref, ref); });
}

const Hook* Contents::FindHook(const ObjectRef& ref) const {
  return FindIf(hooks, [&](const Hook& hook) { return SameObject(hook.object.ref, ref); });
}

}  // namespace belay
