// A live object's fields against a manifest's. Its managedFields say who set each, and how lists are keyed.
#pragma once

#include "agent/base/json.h"
#include "agent/model/object.h"

namespace belay::operations {

inline constexpr const char* kHelmManager = "helm";

struct Field {
  std::string path;     // Such as .spec.containers[name="app"].image
  std::string manager;  // Another than Helm's if one has it; empty if none has.
  Time written{};       // When that manager last changed the object.

  bool set_by_other() const { return !manager.empty() && manager != kHelmManager; }
};

// Whether Helm has a Go type for the kind. Without server-side apply it then patches against the live object.
// For any other kind it sends only what differs between two manifests.
bool IsBuiltIn(const ObjectRef& ref);

// A manifest's object with the marks that Helm adds.
json WithMarks(json object, const ReleaseKey& key);
// The fields that `object` asks for, as a patch: no identity, status, nulls or finalizers, and a Secret's
// stringData as data.
json AsPatch(const json& object);

// Whether `live` has every value of `patch`, and no manager but Helm has written anything but its status.
// False proves nothing, since the API server may spell a value differently.
bool PlainlyMatches(const json& live, const json& patch);
bool HasOtherManagers(const json& live);

// `patch` without the lists that `live` plainly has. A strategic merge garbles a list in which a key repeats,
// such as one port for both TCP and UDP, so Helm too sends only what differs.
json WithoutSettledLists(const json& live, json patch, bool strategic);

// The fields that `patch` names, and in which `patched` differs from `live`.
std::vector<Field> Differences(const json& live, const json& patched, const json& patch);

// Finds the fields that `earlier` lists, Helm set in `live`, and `patch` lacks. Has `patch` remove them, adds
// them to `baseline`, and returns their paths. Only a `strategic` patch can remove a list's items one by one.
std::vector<std::string> RemoveStale(const json& live, const json& earlier, bool strategic, json& patch,
                                     json& baseline);

// Gives `baseline` the live value wherever it agrees with `patch` and `live` does not.
void TakeLiveValues(const json& live, const json& patch, json& baseline);

}  // namespace belay::operations
