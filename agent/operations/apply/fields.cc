#include "agent/operations/apply/fields.h"

#include <absl/strings/escaping.h>

#include "agent/model/containers.h"

namespace belay::operations {
namespace {

// One manager's part of managedFields, at one place in the object.
struct Managed {
  std::string manager;
  Time written{};
  const json* fields = nullptr;
};
using Managers = std::vector<Managed>;

bool IsOther(const Managed& managed) { return managed.manager != kHelmManager; }

Managers ManagersOf(const json& live) {
  Managers managers;
  for (const json& entry : At(live, "/metadata/managedFields")) {
    if (Text(entry, "/subresource") == "status") continue;
    managers.push_back({Text(entry, "/manager"), TimeAt(entry, "/time"), &Member(entry, "fieldsV1")});
  }
  return managers;
}

// `step` is "f:NAME" for a member, or "k:KEY" for an item.
Managers Below(const Managers& managers, const std::string& step) {
  Managers below;
  for (const Managed& managed : managers) {
    const json& fields = Member(*managed.fields, step);
    if (fields.is_object()) below.push_back({managed.manager, managed.written, &fields});
  }
  return below;
}

// The steps to a list's items, each with its key. An atomic list has none.
std::map<std::string, json> ItemKeys(const Managers& managers) {
  std::map<std::string, json> keys;
  for (const Managed& managed : managers) {
    for (const auto& entry : managed.fields->items()) {
      if (!entry.key().starts_with("k:")) continue;
      json key = ParseJson(entry.key().substr(2)).value_or(json());
      if (key.is_object()) keys.emplace(entry.key(), std::move(key));
    }
  }
  return keys;
}

// A manifest may leave out a part of the key that has a default, such as a port's protocol.
bool HasKey(const json& item, const json& key) {
  bool any = false;
  for (const auto& part : key.items()) {
    const json& value = Member(item, part.key());
    if (!value.is_null() && value != part.value()) return false;
    any = any || !value.is_null();
  }
  return any;
}

auto* FindItem(auto& list, const json& key) {
  return list.is_array() ? FindIf(list, [&](const json& item) { return HasKey(item, key); }) : nullptr;
}

std::string ItemPath(const std::string& list, const json& key) {
  std::vector<std::string> parts;
  for (const auto& part : key.items()) parts.push_back(part.key() + "=" + DumpJson(part.value()));
  return fmt::format("{}[{}]", list, fmt::join(parts, ","));
}

void DropNulls(json& value) {
  if (!value.is_structured()) return;
  for (auto child = value.begin(); child != value.end();) {
    DropNulls(*child);
    child = value.is_object() && child->is_null() ? value.erase(child) : std::next(child);
  }
}

bool HasValues(const json& live, const json& patch) {
  if (patch.is_object()) {
    for (const auto& member : patch.items()) {
      if (!HasValues(Member(live, member.key()), member.value())) return false;
    }
    return true;
  }
  if (patch.is_array() && live.is_array()) return std::ranges::equal(live, patch, HasValues);
  return live == patch;
}

void DropSettledLists(const json& live, const Managers& managers, bool strategic, json& patch) {
  for (auto member = patch.begin(); member != patch.end();) {
    const json& value = Member(live, member.key());
    const Managers below = Below(managers, "f:" + member.key());
    if (member->is_array() && HasValues(value, *member) && std::ranges::none_of(below, IsOther)) {
      member = patch.erase(member);
      continue;
    }
    if (member->is_object()) DropSettledLists(value, below, strategic, *member);
    for (const auto& [step, key] : ItemKeys(below)) {
      const json* was = FindItem(value, key);
      json* asked = FindItem(*member, key);
      if (strategic && was != nullptr && asked != nullptr)
        DropSettledLists(*was, Below(below, step), true, *asked);
    }
    ++member;
  }
}

bool Repeats(const json& list, const json& key) {
  return std::ranges::count_if(list, [&](const json& item) { return HasKey(item, key); }) > 1;
}

void AddDifferences(const json& live, const json& patched, const json& patch, const Managers& managers,
                    const std::string& path, std::vector<Field>& found) {
  if (live == patched) return;
  const bool atomic =
      std::ranges::any_of(managers, [](const Managed& m) { return IsOther(m) && m.fields->empty(); });
  if (patch.is_object() && patched.is_object() && !atomic) {
    for (const auto& member : patch.items()) {
      const std::string& name = member.key();
      AddDifferences(Member(live, name), Member(patched, name), member.value(), Below(managers, "f:" + name),
                     path + "." + name, found);
    }
    return;
  }
  const auto keys = ItemKeys(managers);
  if (patch.is_array() && !keys.empty()) {
    std::size_t gone = 0;
    for (const auto& [step, key] : keys) {
      const json* was = FindItem(live, key);
      const json* will = FindItem(patched, key);
      if (was != nullptr && will == nullptr) ++gone;
      const json* asked = FindItem(patch, key);
      if (was == nullptr || asked == nullptr || Repeats(patch, key)) continue;
      AddDifferences(*was, will != nullptr ? *will : json(), *asked, Below(managers, step),
                     ItemPath(path, key), found);
    }
    if (patched.size() + gone > live.size()) found.push_back({.path = path});
    return;
  }
  const Managed* by = FindIf(managers, IsOther);
  if (by == nullptr && !managers.empty()) by = &managers.front();
  found.push_back(by != nullptr ? Field{path, by->manager, by->written} : Field{.path = path});
}

class StaleFields {
 public:
  explicit StaleFields(bool strategic) : strategic_(strategic) {}

  // Each of these three says whether it found any.
  bool InMap(const Managers& managers, const json& earlier, const std::string& path, json& patch,
             json& baseline) {
    const std::size_t before = paths.size();
    for (const auto& member : earlier.items()) {
      const std::string& name = member.key();
      const Managers below = Below(managers, "f:" + name);
      if (!SetByHelm(below)) continue;
      json value = Member(baseline, name);
      if (!patch.contains(name)) {
        patch[name] = nullptr;
        value = member.value();
        paths.push_back(fmt::format("{}.{}", path, name));
      } else if (!Within(below, member.value(), fmt::format("{}.{}", path, name), patch[name], value)) {
        continue;
      }
      baseline[name] = std::move(value);
    }
    return paths.size() > before;
  }

  std::vector<std::string> paths;

 private:
  bool Within(const Managers& managers, const json& earlier, const std::string& path, json& patch,
              json& baseline) {
    if (earlier.type() != patch.type() || !patch.is_structured()) return false;
    if (baseline.type() != patch.type()) baseline = json(patch.type());
    if (patch.is_object()) return InMap(managers, earlier, path, patch, baseline);
    return strategic_ && InList(managers, earlier, path, patch, baseline);
  }

  bool InList(const Managers& managers, const json& earlier, const std::string& path, json& patch,
              json& baseline) {
    const std::size_t before = paths.size();
    for (const auto& [step, key] : ItemKeys(managers)) {
      const Managers below = Below(managers, step);
      const json* old = FindItem(earlier, key);
      if (old == nullptr || !SetByHelm(below)) continue;
      json* asked = FindItem(patch, key);
      json* listed = FindItem(baseline, key);
      json item = listed != nullptr ? *listed : key;
      if (asked == nullptr) {
        patch.push_back(key);
        patch.back()["$patch"] = "delete";
        item = *old;
        paths.push_back(ItemPath(path, key));
      } else if (asked->contains("$patch") || !InMap(below, *old, ItemPath(path, key), *asked, item)) {
        continue;
      }
      (listed != nullptr ? *listed : baseline.emplace_back()) = std::move(item);
    }
    return paths.size() > before;
  }

  // A value that another manager has too is no longer Helm's to remove.
  static bool SetByHelm(const Managers& managers) {
    const Managed* helm = FindIf(managers, std::not_fn(IsOther));
    return helm != nullptr && (!helm->fields->empty() || std::ranges::none_of(managers, IsOther));
  }

  const bool strategic_;
};

}  // namespace

bool IsBuiltIn(const ObjectRef& ref) {
  // Those of client-go's scheme, and apiextensions. Only a built-in group can have a name without a dot.
  constexpr std::array kGroups = {"admissionregistration.k8s.io",
                                  "apiextensions.k8s.io",
                                  "certificates.k8s.io",
                                  "coordination.k8s.io",
                                  "discovery.k8s.io",
                                  "events.k8s.io",
                                  "flowcontrol.apiserver.k8s.io",
                                  "networking.k8s.io",
                                  "node.k8s.io",
                                  "rbac.authorization.k8s.io",
                                  "resource.k8s.io",
                                  "scheduling.k8s.io",
                                  "storage.k8s.io"};
  return ref.group.find('.') == std::string::npos || Contains(kGroups, ref.group);
}

json WithMarks(json object, const ReleaseKey& key) {
  object.merge_patch(
      {{"metadata",
        {{"labels", {{"app.kubernetes.io/managed-by", "Helm"}}},
         {"annotations",
          {{"meta.helm.sh/release-name", key.name}, {"meta.helm.sh/release-namespace", key.ns}}}}}});
  return object;
}

json AsPatch(const json& object) {
  json patch = object;
  for (const char* name : {"apiVersion", "kind", "status"}) patch.erase(name);
  patch["metadata"] = {{"labels", At(object, "/metadata/labels")},
                       {"annotations", At(object, "/metadata/annotations")}};
  if (Text(object, "/apiVersion") == "v1" && Text(object, "/kind") == "Secret") {
    patch.erase("stringData");
    for (const auto& [name, plain] : TextMap(object, "/stringData"))
      patch.merge_patch({{"data", {{name, absl::Base64Escape(plain)}}}});
  }
  DropNulls(patch);
  return patch;
}

bool HasOtherManagers(const json& live) { return std::ranges::any_of(ManagersOf(live), IsOther); }

bool PlainlyMatches(const json& live, const json& patch) {
  return !HasOtherManagers(live) && HasValues(live, patch);
}

json WithoutSettledLists(const json& live, json patch, bool strategic) {
  DropSettledLists(live, ManagersOf(live), strategic, patch);
  return patch;
}

std::vector<Field> Differences(const json& live, const json& patched, const json& patch) {
  std::vector<Field> found;
  AddDifferences(live, patched, patch, ManagersOf(live), "", found);
  return found;
}

std::vector<std::string> RemoveStale(const json& live, const json& earlier, bool strategic, json& patch,
                                     json& baseline) {
  StaleFields stale(strategic);
  stale.InMap(ManagersOf(live), AsPatch(earlier), "", patch, baseline);
  return std::move(stale.paths);
}

void TakeLiveValues(const json& live, const json& patch, json& baseline) {
  for (const auto& member : patch.items()) {
    const auto listed = baseline.find(member.key());
    if (listed == baseline.end() || member.value().is_null()) continue;
    const json& value = Member(live, member.key());
    if (value.is_null()) {
      baseline.erase(listed);
    } else if (value.is_object() && listed->is_object() && member.value().is_object()) {
      TakeLiveValues(value, member.value(), *listed);
    } else if (value != member.value() && HasValues(*listed, member.value())) {
      *listed = value;
    }
  }
}

}  // namespace belay::operations
