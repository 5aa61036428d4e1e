// Argo CD's names and annotations on the objects that it deploys.
#pragma once

#include "agent/base/json.h"
#include "agent/model/tracked.h"

namespace belay::adapters::argocd {

inline constexpr const char* kTrackingId = "argocd.argoproj.io/tracking-id";
inline constexpr const char* kSyncOptions = "argocd.argoproj.io/sync-options";
inline constexpr const char* kHook = "argocd.argoproj.io/hook";

// An Application is the release of its own name and namespace. A name too long for that ends in a hash.
ReleaseKey KeyOf(const std::string& ns, const std::string& name);
// Whether `key` could be that of such a name.
bool IsShortened(const ReleaseKey& key);
// What tracking ids and ARGOCD_APP_NAME call an Application. `home` is Argo CD's own namespace.
std::string InstanceName(const std::string& ns, const std::string& name, const std::string& home);
// From an instance name, or from a tracking id, which starts with one.
ReleaseKey KeyOfInstance(std::string_view instance, const std::string& home);

// The words of a comma-separated annotation.
std::vector<std::string> Words(std::string_view text);
// What follows "NAME=" in the first sync option that has it.
std::optional<std::string> OptionValue(const std::vector<std::string>& options, std::string_view name);

bool IsHook(const json& object);

Marks ReadMarks(const Tracking& tracking, const json& object, const GroupKind& kind);

}  // namespace belay::adapters::argocd
