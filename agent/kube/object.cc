#include "agent/kube/object.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "agent/base/status.h"
#include "agent/base/time.h"

namespace belay::kube {
namespace {

using nlohmann::json;

const json kNull;

const json& Child(const json& parent, const std::string& key) {
  if (std::size_t index = 0; parent.is_array()) {
    return absl::SimpleAtoi(key, &index) && index < parent.size() ? parent[index] : kNull;
  }
  const auto found = parent.find(key);
  return found == parent.end() ? kNull : *found;
}

// Helm trims and lower-cases its annotations before it compares them.
std::string AsHelmReads(std::string word) {
  absl::StripAsciiWhitespace(&word);
  absl::AsciiStrToLower(&word);
  return word;
}

std::string GroupOf(const std::string& api_version) {
  const std::size_t slash = api_version.find('/');
  return slash == std::string::npos ? "" : api_version.substr(0, slash);
}

// An API server stores 10,000 levels, and wraps them in a few more. Copying or writing a value recurses.
constexpr int kMaxJsonLevels = 10'100;

bool NestsTooDeep(std::string_view text) {
  if (std::ssize(text) <= kMaxJsonLevels) return false;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size() && depth <= kMaxJsonLevels; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kMaxJsonLevels;
}

}  // namespace

const json& At(const json& root, std::string_view pointer) {
  if (!pointer.empty() && !pointer.starts_with('/')) return kNull;
  const json* value = &root;
  while (!pointer.empty()) {
    const std::size_t end = std::min(pointer.find('/', 1), pointer.size());
    std::string key(pointer.substr(1, end - 1));
    if (key.find('~') != std::string::npos) absl::StrReplaceAll({{"~1", "/"}, {"~0", "~"}}, &key);
    value = &Child(*value, key);
    pointer.remove_prefix(end);
  }
  return *value;
}

std::string Text(const json& root, std::string_view pointer) {
  const json& value = At(root, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

std::int64_t Number(const json& root, std::string_view pointer, std::int64_t fallback) {
  const json& value = At(root, pointer);
  return value.is_number_integer() ? value.get<std::int64_t>() : fallback;
}

bool Flag(const json& root, std::string_view pointer, bool fallback) {
  const json& value = At(root, pointer);
  return value.is_boolean() ? value.get<bool>() : fallback;
}

std::vector<std::string> Texts(const json& root, std::string_view pointer) {
  std::vector<std::string> texts;
  const json& list = At(root, pointer);
  if (!list.is_array()) return texts;
  for (const json& item : list) {
    if (item.is_string()) texts.push_back(item.get<std::string>());
  }
  return texts;
}

std::map<std::string, std::string> TextMap(const json& root, std::string_view pointer) {
  std::map<std::string, std::string> texts;
  const json& map = At(root, pointer);
  if (!map.is_object()) return texts;
  for (const auto& entry : map.items()) {
    if (entry.value().is_string()) texts[entry.key()] = entry.value().get<std::string>();
  }
  return texts;
}

std::string Label(const json& object, std::string_view key) {
  return Text(Child(At(object, "/metadata/labels"), std::string(key)), "");
}

std::string Annotation(const json& object, std::string_view key) {
  return Text(Child(At(object, "/metadata/annotations"), std::string(key)), "");
}

bool HasCondition(const json& object, std::string_view type) {
  return std::ranges::any_of(At(object, "/status/conditions"), [&](const json& condition) {
    return Text(condition, "/type") == type && Text(condition, "/status") == "True";
  });
}

ObjectRef RefOf(const json& object, const std::string& ns) {
  ObjectRef ref{GroupOf(Text(object, "/apiVersion")), Text(object, "/kind"),
                Text(object, "/metadata/namespace"), Text(object, "/metadata/name")};
  if (ref.ns.empty()) ref.ns = ns;
  if (IsBuiltInClusterScoped(ref.group_kind())) ref.ns.clear();
  return ref;
}

absl::StatusOr<json> ParseJson(std::string_view text) {
  if (NestsTooDeep(text)) return InvalidArgument("the JSON nests deeper than {} levels", kMaxJsonLevels);
  json value = json::parse(text, nullptr, false);
  if (value.is_discarded()) return InvalidArgument("invalid JSON");
  return absl::StatusOr<json>(absl::in_place, std::move(value));
}

std::string DumpJson(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

LiveObject ToLiveObject(const json& object, const GroupKind& kind) {
  const json& metadata = At(object, "/metadata");
  LiveObject live{.ref = {kind.group, kind.kind, Text(metadata, "/namespace"), Text(metadata, "/name")},
                  .uid = Text(metadata, "/uid"),
                  .resource_version = Text(metadata, "/resourceVersion"),
                  .created = ParseTime(Text(metadata, "/creationTimestamp")).value_or(Time{}),
                  .terminating = !Text(metadata, "/deletionTimestamp").empty(),
                  .keep = AsHelmReads(Annotation(object, "helm.sh/resource-policy")) == "keep",
                  .allow_delete = Annotation(object, "belay.dev/allow-delete") == "true",
                  .finalizers = Texts(metadata, "/finalizers"),
                  .status_label = Text(metadata, "/labels/status")};
  ReleaseKey mark{Annotation(object, "meta.helm.sh/release-namespace"),
                  Annotation(object, "meta.helm.sh/release-name")};
  if (!mark.ns.empty() && !mark.name.empty()) live.mark = std::move(mark);
  live.hook_events = absl::StrSplit(Annotation(object, "helm.sh/hook"), ',', absl::SkipWhitespace());
  std::ranges::transform(live.hook_events, live.hook_events.begin(), AsHelmReads);
  for (const json& owner : At(metadata, "/ownerReferences")) {
    if (Text(owner, "/name").empty()) continue;
    live.owners.push_back(
        {{GroupOf(Text(owner, "/apiVersion")), Text(owner, "/kind"), live.ref.ns, Text(owner, "/name")},
         Text(owner, "/uid")});
  }
  return live;
}

absl::StatusOr<std::optional<LiveObject>> ReadLiveObject(const Client& client, const Catalog& catalog,
                                                         const ObjectRef& ref) {
  const Resource* resource = catalog.Find(ref.group_kind());
  if (resource == nullptr) {
    if (!catalog.resources.empty() && !catalog.unavailable_groups.contains(ref.group)) return std::nullopt;
    return Unavailable("cannot read {}: its API group is unavailable", ref);
  }
  // The server's 404 for this would pass for an absent object.
  if (resource->namespaced && ref.ns.empty())
    return InvalidArgument("cannot read {} without its namespace", ref);
  const Target target = TargetFor(*resource, ref);
  if (ref.name.empty() || !PathOf(target).ok()) return std::nullopt;  // No object can have such a name.
  const absl::StatusOr<json> object = client.GetMetadata(target);
  if (absl::IsNotFound(object.status())) return std::nullopt;
  if (!object.ok()) return object.status();
  return ToLiveObject(*object, ref.group_kind());
}

}  // namespace belay::kube
