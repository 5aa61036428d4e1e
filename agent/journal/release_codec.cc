#include "agent/journal/release_codec.h"

#include <boost/describe.hpp>
#include <boost/mp11.hpp>
#include <concepts>
#include <type_traits>

#include "agent/base/status.h"
#include "agent/base/time.h"

namespace belay {

// Journals on disk use these names, so add members, and rename one only through StoredName.
BOOST_DESCRIBE_STRUCT(ReleaseKey, (), (ns, name))
BOOST_DESCRIBE_STRUCT(ObjectRef, (), (group, kind, ns, name))
BOOST_DESCRIBE_STRUCT(ManifestObject, (), (ref, version, keep, has_claim_templates))
BOOST_DESCRIBE_STRUCT(Hook, (), (object, events, weight, delete_policies, phase, generate_name))
BOOST_DESCRIBE_STRUCT(Contents, (), (objects, hooks, crds))
BOOST_DESCRIBE_STRUCT(Record, (),
                      (release, revision, install, status, description, chart, chart_version, app_version,
                       chart_annotations, has_subcharts, deployed_at, contents, digest, uid, resource_version,
                       created, stored_bytes, manager, written, set_aside, target_ns))
BOOST_DESCRIBE_STRUCT(Revision, (),
                      (record, presence, good, writer_gone, before_uninstall, fault, body_id, in_ledger,
                       outdated, namespace_uid))
BOOST_DESCRIBE_STRUCT(TakenClaims, (), (refs, oldest, revision))
BOOST_DESCRIBE_STRUCT(DataObject, (),
                      (ref, origin, since_revision, existence, uid, volume, keep, scaled_away, may_go,
                       by_default, read_keep, takes))
BOOST_DESCRIBE_STRUCT(FormerObject, (), (ref, origin, keep, sighted))
BOOST_DESCRIBE_STRUCT(Sighting, (), (ref, uid))
BOOST_DESCRIBE_STRUCT(Ledger, (), (data, former, sightings, made_by_hooks, missing, held_data))
BOOST_DESCRIBE_STRUCT(Removal, (),
                      (install, revision, authority, who, began, let_go, covers_data, traced, handed_over,
                       objects, confirmed))
BOOST_DESCRIBE_STRUCT(Refused, (), (since, last, who, action, way_on, uninstall, revision, record_version))
BOOST_DESCRIBE_STRUCT(Binding, (), (engine, install, intent, memo, uninstall_tried, since, refused))
BOOST_DESCRIBE_STRUCT(Tracking, (),
                      (source, install, created, present, trusted, renders, keeps_all, needs_person, id,
                       label, installation, objects, keep_label, keep_annotation))
BOOST_DESCRIBE_STRUCT(TrashedVolume, (),
                      (name, uid, claim, namespace_uid, size, time, retained, freed, who, permitted,
                       retention, served, body_id, inherited, wanted, passed_over, keep))
BOOST_DESCRIBE_STRUCT(Copy, (),
                      (ref, role, uid, resource_version, body_id, holders, since, until, gone_at, stale,
                       namespace_uid))
BOOST_DESCRIBE_STRUCT(RestorePoint, (), (number, ended, install, revision, body_id, passed_over))
BOOST_DESCRIBE_STRUCT(RestoreScope, (), (objects, from, undo))
BOOST_DESCRIBE_STRUCT(Restore, (), (scope, point, replaces_secrets, began, displaced, first_point, deployed))
BOOST_DESCRIBE_STRUCT(Trash, (),
                      (volumes, points, copies, restore, restored_point, undo, field_manager, orphans))
BOOST_DESCRIBE_STRUCT(PermitNote, (),
                      (name, uid, digest, install, created, expires, expired, in_chart, spent, revoked,
                       deleted))
BOOST_DESCRIBE_STRUCT(Release, (),
                      (key, revisions, level, removal, changed, binding, tracking, trash, other_mark,
                       permits))
BOOST_DESCRIBE_STRUCT(Event, (), (time, release, revision, kind, who, what, why, count, last_time))

}  // namespace belay

namespace belay::journal {
namespace {

constexpr int kMaxPointNumber = 1 << 29;

std::string_view StoredName(std::string_view member) {
  if (member == "install") return "incarnation";
  return member == "ns" ? "namespace" : member;
}

template <typename T, typename Plain>
concept Is = std::same_as<std::remove_const_t<T>, Plain>;

template <typename T>
void Fields(T& value, auto& field) {
  using Members = boost::describe::describe_members<std::remove_const_t<T>, boost::describe::mod_public>;
  boost::mp11::mp_for_each<Members>(
      [&](auto member) { field(StoredName(member.name), value.*member.pointer); });
}

// Types that are stored as text.
template <typename T>
std::optional<T> Parse(const std::string& text) {
  if constexpr (Is<T, std::string>) return text;
  if constexpr (Is<T, Time>) return ParseTime(text);
  if constexpr (Is<T, HelmStatus>) return ParseHelmStatus(text);
  if constexpr (Is<T, Authority>) return ParseAuthority(text);
  if constexpr (Is<T, Level>) return ParseLevel(text);
  if constexpr (Is<T, Presence>) return ParseEnum(text, Presence::kPruned);
  if constexpr (Is<T, Intent>) return ParseEnum(text, kIntents.back());
  if constexpr (Is<T, Origin>) return ParseEnum(text, Origin::kOwner);
  if constexpr (Is<T, Copy::Role>) return ParseEnum(text, Copy::Role::kInstance);
  if constexpr (Is<T, Existence>) return ParseEnum(text, Existence::kForeign);
}

template <typename T>
concept Optional = Is<T, std::optional<typename T::value_type>>;
template <typename T>
concept List = Is<T, std::vector<typename T::value_type>>;
using Strings = std::map<std::string, std::string>;

template <typename T>
json Write(const T& value) {
  if constexpr (std::integral<T> || Is<T, std::string> || Is<T, Strings>) {
    return value;
  } else if constexpr (std::is_enum_v<T> || Is<T, Authority>) {
    return ToString(value);
  } else if constexpr (Is<T, Time>) {
    return FormatTime(value);
  } else if constexpr (Is<T, Seconds>) {
    return value.count();
  } else if constexpr (Optional<T>) {
    return value ? Write(*value) : json();
  } else if constexpr (List<T>) {
    json list = json::array();
    for (const auto& item : value) list.push_back(Write(item));
    return list;
  } else {
    json object = json::object();
    const auto field = [&](std::string_view name, const auto& member) { object[name] = Write(member); };
    Fields(value, field);
    return object;
  }
}

// On failure, `path` leads to the field at fault.
template <typename T>
bool Read(const json& document, T& value, std::string& path) {
  if constexpr (Is<T, bool>) {
    value = document == true;
    return document.is_boolean();
  } else if constexpr (std::integral<T>) {
    const bool fits = document.is_number_unsigned()
                          ? std::in_range<T>(document.get<std::uint64_t>())
                          : document.is_number_integer() && std::in_range<T>(document.get<std::int64_t>());
    if (fits) value = document.get<T>();
    return fits;
  } else if constexpr (std::is_enum_v<T> || Is<T, Authority> || Is<T, Time> || Is<T, std::string>) {
    auto parsed = document.is_string() ? Parse<T>(document.get_ref<const std::string&>()) : std::nullopt;
    if (parsed) value = std::move(*parsed);
    return parsed.has_value();
  } else if constexpr (Is<T, Seconds>) {
    std::uint32_t count = 0;
    const bool sound = Read(document, count, path);
    value = Seconds(count);
    return sound;
  } else if constexpr (Optional<T>) {
    return document.is_null() || Read(document, value.emplace(), path);
  } else if constexpr (List<T>) {
    bool sound = document.is_array();
    for (const json& item : document) sound = sound && Read(item, value.emplace_back(), path);
    return sound;
  } else if constexpr (Is<T, Strings>) {
    bool sound = document.is_object();
    for (const auto& item : document.items()) sound = sound && Read(item.value(), value[item.key()], path);
    return sound;
  } else {
    bool sound = document.is_object();
    const auto field = [&](std::string_view name, auto& member) {
      const auto found = document.find(name);
      if (!sound || found == document.end() || Read(*found, member, path)) return;
      sound = false;
      path.insert(0, name).insert(0, ".");
    };
    Fields(value, field);
    return sound;
  }
}

template <typename T>
absl::StatusOr<T> Decode(const json& document, const std::string& name) {
  T value;
  std::string path;
  if (!Read(document, value, path))
    return absl::InvalidArgumentError(name + path + " has a bad type or value");
  return value;
}

}  // namespace

// The ledger's lists stand in the release itself, where readers of an export find those that format 1 had.
std::string Encode(const Release& release) {
  json document = Write(release);
  document.update(Write(release.ledger));
  return DumpJson(document);
}

std::string Encode(const Event& event) { return DumpJson(Write(event)); }

absl::StatusOr<Release> DecodeRelease(const json& document) {
  BELAY_ASSIGN_OR_RETURN(Release release, Decode<Release>(document, "release"));
  BELAY_ASSIGN_OR_RETURN(release.ledger, Decode<Ledger>(document, "release"));
  const std::vector<RestorePoint>& points = release.trash.points;
  const auto is_misplaced = [&](const RestorePoint& point) {
    const bool last = &point == &points.back();
    return point.number < 1 || point.number > kMaxPointNumber || point.ended.has_value() == last ||
           (!last && point.number >= std::next(&point)->number);
  };
  if (points.empty() ? !release.trash.copies.empty() : std::ranges::any_of(points, is_misplaced))
    return absl::InvalidArgumentError("release.trash.points are out of order");
  if (release.tracking || document.contains("other_mark")) return release;
  // Format 1 kept too little of each record for the ledger. A later belay still lacked the prefix of an
  // unnamed hook, and took a record for corrupt if its objects were in another namespace.
  for (Revision& revision : release.revisions) {
    const bool unnamed = std::ranges::any_of(revision.record.contents.hooks,
                                             [](const Hook& hook) { return hook.object.ref.name.empty(); });
    if (revision.presence == Presence::kLive && (unnamed || !document.contains("former")))
      revision.outdated = true;
    if (revision.fault.starts_with("the record's namespace differs"))
      revision.record.resource_version.clear();
  }
  return release;
}
absl::StatusOr<Event> DecodeEvent(const json& document) { return Decode<Event>(document, "event"); }

}  // namespace belay::journal
