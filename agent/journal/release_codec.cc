#include "agent/journal/release_codec.h"

#include <array>
#include <concepts>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "agent/base/time.h"

namespace belay::journal {
namespace {

using Json = nlohmann::json;

template <typename T, typename Plain>
concept Is = std::same_as<std::remove_const_t<T>, Plain>;

// Each list serves both directions. Journals on disk use these names, so add fields and rename none.

void Fields(Is<ReleaseKey> auto& key, auto& field) {
  field("namespace", key.ns);
  field("name", key.name);
}

void Fields(Is<ObjectRef> auto& ref, auto& field) {
  field("group", ref.group);
  field("kind", ref.kind);
  field("namespace", ref.ns);
  field("name", ref.name);
}

void Fields(Is<ManifestObject> auto& object, auto& field) {
  field("ref", object.ref);
  field("version", object.version);
  field("keep", object.keep);
  field("has_claim_templates", object.has_claim_templates);
}

void Fields(Is<Hook> auto& hook, auto& field) {
  field("object", hook.object);
  field("events", hook.events);
  field("weight", hook.weight);
  field("delete_policies", hook.delete_policies);
  field("phase", hook.phase);
}

void Fields(Is<Contents> auto& contents, auto& field) {
  field("objects", contents.objects);
  field("hooks", contents.hooks);
  field("crds", contents.crds);
}

void Fields(Is<Record> auto& record, auto& field) {
  field("release", record.release);
  field("revision", record.revision);
  field("incarnation", record.install);
  field("status", record.status);
  field("description", record.description);
  field("chart", record.chart);
  field("chart_version", record.chart_version);
  field("app_version", record.app_version);
  field("chart_annotations", record.chart_annotations);
  field("deployed_at", record.deployed_at);
  field("contents", record.contents);
  field("digest", record.digest);
  field("uid", record.uid);
  field("resource_version", record.resource_version);
  field("created", record.created);
  field("stored_bytes", record.stored_bytes);
  field("manager", record.manager);
  field("written", record.written);
}

void Fields(Is<Revision> auto& revision, auto& field) {
  field("record", revision.record);
  field("presence", revision.presence);
  field("good", revision.good);
  field("writer_gone", revision.writer_gone);
  field("before_uninstall", revision.before_uninstall);
  field("fault", revision.fault);
  field("body_id", revision.body_id);
}

void Fields(Is<DataObject> auto& data, auto& field) {
  field("ref", data.ref);
  field("origin", data.origin);
  field("since_revision", data.since_revision);
}

void Fields(Is<Sighting> auto& sighting, auto& field) {
  field("ref", sighting.ref);
  field("uid", sighting.uid);
}

void Fields(Is<Removal> auto& removal, auto& field) {
  field("incarnation", removal.install);
  field("revision", removal.revision);
  field("authority", removal.authority);
  field("who", removal.who);
  field("began", removal.began);
  field("let_go", removal.let_go);
  field("covers_data", removal.covers_data);
  field("traced", removal.traced);
  field("handed_over", removal.handed_over);
  field("objects", removal.objects);
  field("confirmed", removal.confirmed);
}

void Fields(Is<Binding> auto& binding, auto& field) {
  field("engine", binding.engine);
  field("incarnation", binding.install);
  field("intent", binding.intent);
  field("memo", binding.memo);
  field("uninstall_tried", binding.uninstall_tried);
}

void Fields(Is<Tracking> auto& tracking, auto& field) {
  field("source", tracking.source);
  field("incarnation", tracking.install);
  field("created", tracking.created);
  field("present", tracking.present);
  field("trusted", tracking.trusted);
  field("renders", tracking.renders);
  field("keeps_all", tracking.keeps_all);
  field("needs_person", tracking.needs_person);
  field("id", tracking.id);
  field("label", tracking.label);
  field("installation", tracking.installation);
  field("objects", tracking.objects);
}

void Fields(Is<Release> auto& release, auto& field) {
  field("key", release.key);
  field("revisions", release.revisions);
  field("level", release.level);
  field("data", release.data);
  field("sightings", release.sightings);
  field("made_by_hooks", release.made_by_hooks);
  field("removal", release.removal);
  field("changed", release.changed);
  field("binding", release.binding);
  field("tracking", release.tracking);
}

void Fields(Is<Event> auto& event, auto& field) {
  field("time", event.time);
  field("release", event.release);
  field("revision", event.revision);
  field("kind", event.kind);
  field("who", event.who);
  field("what", event.what);
  field("why", event.why);
  field("count", event.count);
  field("last_time", event.last_time);
}

// Types that are stored as text.

std::string_view ToString(Origin origin) {
  constexpr std::array<std::string_view, 3> kNames = {"manifest", "hook", "crd-folder"};
  return kNames.at(static_cast<std::size_t>(origin));
}

template <typename Enum>
std::optional<Enum> ParseUpTo(Enum last, std::string_view text) {
  for (int number = 0; number <= static_cast<int>(last); ++number) {
    if (ToString(static_cast<Enum>(number)) == text) return static_cast<Enum>(number);
  }
  return std::nullopt;
}

template <typename T>
std::optional<T> Parse(const std::string& text) {
  if constexpr (Is<T, std::string>) return text;
  if constexpr (Is<T, Time>) return ParseTime(text);
  if constexpr (Is<T, HelmStatus>) return ParseHelmStatus(text);
  if constexpr (Is<T, Authority>) return ParseAuthority(text);
  if constexpr (Is<T, Level>) return ParseLevel(text);
  if constexpr (Is<T, Presence>) return ParseUpTo(Presence::kPruned, text);
  if constexpr (Is<T, Intent>) return ParseUpTo(kIntents.back(), text);
  if constexpr (Is<T, Origin>) return ParseUpTo(Origin::kCrdFolder, text);
}

template <typename T>
concept Optional = Is<T, std::optional<typename T::value_type>>;
template <typename T>
concept List = Is<T, std::vector<typename T::value_type>>;
using TextMap = std::map<std::string, std::string>;

template <typename T>
Json Write(const T& value) {
  if constexpr (std::integral<T> || Is<T, std::string> || Is<T, TextMap>) {
    return value;
  } else if constexpr (std::is_enum_v<T> || Is<T, Authority>) {
    return ToString(value);
  } else if constexpr (Is<T, Time>) {
    return FormatTime(value);
  } else if constexpr (Optional<T>) {
    return value ? Write(*value) : Json();
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(Write(item));
    return list;
  } else {
    Json object = Json::object();
    const auto field = [&](const char* name, const auto& member) { object[name] = Write(member); };
    Fields(value, field);
    return object;
  }
}

// On failure, `path` leads to the field at fault.
template <typename T>
bool Read(const Json& json, T& value, std::string& path) {
  if constexpr (Is<T, bool>) {
    value = json == true;
    return json.is_boolean();
  } else if constexpr (std::integral<T>) {
    const bool fits = json.is_number_unsigned()
                          ? std::in_range<T>(json.get<std::uint64_t>())
                          : json.is_number_integer() && std::in_range<T>(json.get<std::int64_t>());
    if (fits) value = json.get<T>();
    return fits;
  } else if constexpr (std::is_enum_v<T> || Is<T, Authority> || Is<T, Time> || Is<T, std::string>) {
    auto parsed = json.is_string() ? Parse<T>(json.get_ref<const std::string&>()) : std::nullopt;
    if (parsed) value = std::move(*parsed);
    return parsed.has_value();
  } else if constexpr (Optional<T>) {
    return json.is_null() || Read(json, value.emplace(), path);
  } else if constexpr (List<T>) {
    bool sound = json.is_array();
    for (const Json& item : json) sound = sound && Read(item, value.emplace_back(), path);
    return sound;
  } else if constexpr (Is<T, TextMap>) {
    bool sound = json.is_object();
    for (const auto& item : json.items()) sound = sound && Read(item.value(), value[item.key()], path);
    return sound;
  } else {
    bool sound = json.is_object();
    const auto field = [&](const char* name, auto& member) {
      const auto found = json.find(name);
      if (!sound || found == json.end() || Read(*found, member, path)) return;
      sound = false;
      path.insert(0, name).insert(0, ".");
    };
    Fields(value, field);
    return sound;
  }
}

template <typename T>
absl::StatusOr<T> Decode(const Json& json, const std::string& name) {
  T value;
  std::string path;
  if (!Read(json, value, path)) return absl::InvalidArgumentError(name + path + " has a bad type or value");
  return value;
}

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace

std::string Encode(const Release& release) { return Dump(Write(release)); }
std::string Encode(const Event& event) { return Dump(Write(event)); }

absl::StatusOr<Release> DecodeRelease(const Json& json) { return Decode<Release>(json, "release"); }
absl::StatusOr<Event> DecodeEvent(const Json& json) { return Decode<Event>(json, "event"); }

}  // namespace belay::journal
