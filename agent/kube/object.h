// Reads fields of API objects. Nothing here throws, whatever the shape of the JSON.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/kube/client.h"
#include "agent/model/catalog.h"
#include "agent/model/object.h"

namespace belay::kube {

inline constexpr const char* kLastApplied = "kubectl.kubernetes.io/last-applied-configuration";

std::string Label(const json& object, std::string_view key);
std::string Annotation(const json& object, std::string_view key);
// Whether its status has a condition of this type that is True.
bool HasCondition(const json& object, std::string_view type);
// Of an object in a manifest. `ns` stands in for a missing namespace.
ObjectRef RefOf(const json& object, const std::string& ns);

// From a whole object or its metadata alone.
LiveObject ToLiveObject(const json& object, const GroupKind& kind);

// The field manager that last applied Helm's marks server-side, or nothing.
std::string ManagerOfMarks(const json& object);

// Empty when the object doesn't exist or its kind isn't served. Unavailable when the catalog cannot tell.
absl::StatusOr<std::optional<LiveObject>> ReadLiveObject(const Client& client, const Catalog& catalog,
                                                         const ObjectRef& ref);

}  // namespace belay::kube
