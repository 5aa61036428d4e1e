#include "agent/helm/secret.h"

#include <absl/strings/escaping.h>

#include <charconv>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/helm/payload.h"

namespace belay::helm {
namespace {

using StringMap = std::map<std::string, std::string>;

constexpr std::string_view kNamePrefix = "sh.helm.release.v1.";
constexpr std::string_view kPackVersion = "1;";

StringMap ToMap(const JsonValue& object) {
  StringMap map;
  for (const JsonValue& member : object.children) map[std::string(member.key)] = member.text;
  return map;
}

std::string RawArray(const JsonValue& value) {
  return value.type == JsonValue::Type::kArray ? std::string(value.raw) : "";
}

// Empty on failure.
std::string DecodeTwice(std::string_view text) {
  std::string once;
  std::string twice;
  return absl::Base64Unescape({text.data(), text.size()}, &once) && absl::Base64Unescape(once, &twice) ? twice
                                                                                                       : "";
}

auto PackedFields(auto& secret, auto& immutable) {
  return std::tie(secret.ns, secret.name, secret.type, secret.labels, secret.annotations, secret.other_data,
                  secret.finalizers, secret.owner_references, immutable, secret.payload);
}

// The packed form is a row of fields, each "LENGTH:BYTES". A map is one field that holds such a row.
void Put(std::string_view field, std::string& row) {
  row.append(std::to_string(field.size()) + ':').append(field);
}

void Put(const StringMap& map, std::string& row) {
  std::string entries;
  for (const auto& [key, value] : map) {
    Put(key, entries);
    Put(value, entries);
  }
  Put(entries, row);
}

bool Take(std::string_view& row, std::string& field) {
  std::size_t size = 0;
  const auto [colon, error] = std::from_chars(row.begin(), row.end(), size);
  const std::string_view rest(colon, row.end());
  if (error != std::errc() || !rest.starts_with(':') || size >= rest.size()) return false;
  field = rest.substr(1, size);
  row = rest.substr(1 + size);
  return true;
}

bool Take(std::string_view& row, StringMap& map) {
  std::string entries;
  if (!Take(row, entries)) return false;
  for (std::string_view rest = entries; !rest.empty();) {
    std::string key;
    if (!Take(rest, key) || !Take(rest, map[key])) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<Secret> ParseSecret(std::string_view text) {
  std::string padded;
  padded.reserve(text.size() + kJsonPadding);
  padded = text;
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document,
                         ParseJson(std::move(padded), {"metadata", "labels", "annotations", "managedFields",
                                                       "fieldsV1", "f:data", "data"}));
  const JsonValue& root = document.root;
  const JsonValue& metadata = root["metadata"];
  if (metadata["name"].text.empty()) return InvalidArgument("the Secret has no metadata.name");
  Secret secret{.ns = std::string(metadata["namespace"].text),
                .name = std::string(metadata["name"].text),
                .uid = std::string(metadata["uid"].text),
                .resource_version = std::string(metadata["resourceVersion"].text),
                .created = ParseTime(metadata["creationTimestamp"].text).value_or(Time{}),
                .type = std::string(root["type"].text),
                .labels = ToMap(metadata["labels"]),
                .annotations = ToMap(metadata["annotations"]),
                .finalizers = RawArray(metadata["finalizers"]),
                .owner_references = RawArray(metadata["ownerReferences"]),
                .immutable = root["immutable"].raw == "true"};
  for (const JsonValue& entry : metadata["managedFields"].children) {
    if (!entry["fieldsV1"]["f:data"]["f:release"].raw.empty()) secret.manager = entry["manager"].text;
  }
  for (const JsonValue& entry : root["data"].children) {
    if (entry.key == "release") secret.payload = DecodeTwice(entry.text);
    if (entry.key != "release" || secret.payload.empty())
      secret.other_data[std::string(entry.key)] = entry.text;
  }
  return secret;
}

json ToJson(const Secret& secret) {
  json metadata = {{"name", secret.name}, {"namespace", secret.ns}};
  if (!secret.uid.empty()) metadata["uid"] = secret.uid;
  if (!secret.resource_version.empty()) metadata["resourceVersion"] = secret.resource_version;
  if (!secret.labels.empty()) metadata["labels"] = secret.labels;
  if (!secret.annotations.empty()) metadata["annotations"] = secret.annotations;
  const auto set_array = [&](const char* key, const std::string& text) {
    json array = json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (array.is_array()) metadata[key] = std::move(array);
  };
  set_array("finalizers", secret.finalizers);
  set_array("ownerReferences", secret.owner_references);

  json body = {{"apiVersion", "v1"},
               {"kind", "Secret"},
               {"metadata", std::move(metadata)},
               {"type", secret.type},
               {"data", secret.other_data}};
  if (!secret.payload.empty())
    body["data"]["release"] = absl::Base64Escape(absl::Base64Escape(secret.payload));
  if (secret.immutable) body["immutable"] = true;
  return body;
}

std::string RecordName(std::string_view release, int revision) {
  return fmt::format("{}{}.v{}", kNamePrefix, release, revision);
}

std::optional<RecordId> ParseRecordName(std::string_view secret_name) {
  const std::size_t suffix = secret_name.rfind(".v");
  if (suffix == std::string_view::npos || suffix <= kNamePrefix.size()) return std::nullopt;
  RecordId id{.name = std::string(secret_name.substr(kNamePrefix.size(), suffix - kNamePrefix.size()))};
  const std::string_view digits = secret_name.substr(suffix + 2);
  std::from_chars(digits.begin(), digits.end(), id.revision);
  if (id.revision < 1 || RecordName(id.name, id.revision) != secret_name) return std::nullopt;
  return id;
}

std::string Pack(const Secret& secret) {
  std::string row(kPackVersion);
  const std::string immutable = secret.immutable ? "1" : "";
  std::apply([&](const auto&... fields) { (Put(fields, row), ...); }, PackedFields(secret, immutable));
  return row;
}

absl::StatusOr<Secret> Unpack(std::string_view bytes) {
  if (!bytes.starts_with(kPackVersion)) return DataLoss("the packed record has an unknown format");
  std::string_view row = bytes.substr(kPackVersion.size());
  Secret secret;
  std::string immutable;
  const auto take = [&](auto&... fields) { return (Take(row, fields) && ...); };
  if (!std::apply(take, PackedFields(secret, immutable)) || !row.empty())
    return DataLoss("the packed record is damaged");
  secret.immutable = !immutable.empty();
  return secret;
}

}  // namespace belay::helm
