#include "agent/helm/values.h"

#include "agent/base/status.h"
#include "agent/helm/payload.h"
#include "agent/helm/rendered.h"

namespace belay::helm {
namespace {

void DropNulls(json& map) {
  for (auto member = map.begin(); member != map.end();) {
    if (member->is_object()) DropNulls(*member);
    member = member->is_null() ? map.erase(member) : std::next(member);
  }
}

// A supplied null removes the default. Maps are merged, and anything else that is supplied wins.
void Coalesce(json& values, json& defaults) {
  for (const auto& item : defaults.items()) {
    const auto supplied = values.find(item.key());
    if (supplied == values.end()) {
      values[item.key()] = std::move(item.value());
    } else if (supplied->is_null()) {
      values.erase(supplied);
    } else if (supplied->is_object() && item.value().is_object()) {
      Coalesce(*supplied, item.value());
    }
  }
}

// Helm 4 leaves out the defaults that are null. At the top, one still goes with a supplied null.
void DropNullDefaults(json& values, json& defaults) {
  for (const auto& item : defaults.items()) {
    if (item.value().is_null() && Member(values, item.key()).is_null()) values.erase(item.key());
  }
  DropNulls(defaults);
}

std::string_view ObjectOr(const JsonValue& value, std::string_view otherwise) {
  return value.type == JsonValue::Type::kObject ? value.raw : otherwise;
}

}  // namespace

absl::StatusOr<std::string> SuppliedValues(const Secret& secret) {
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  return std::string(ObjectOr(document.root["config"], "null"));
}

absl::StatusOr<std::string> ComputedValues(const Secret& secret) {
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  const JsonValue& root = document.root;
  const std::string both =
      fmt::format("[{},{}]", ObjectOr(root["config"], "{}"), ObjectOr(root["chart"]["values"], "{}"));
  BELAY_RETURN_IF_ERROR(WithContext(CheckJsonShape(both, kMaxJsonDepth, kMaxRenderedJsonValues),
                                    "the revision's values are too large to merge"));
  BELAY_ASSIGN_OR_RETURN(json parsed, belay::ParseJson(both));
  // Only Helm 4 writes this field.
  if (!root["apply_method"].text.empty()) DropNullDefaults(parsed[0], parsed[1]);
  Coalesce(parsed[0], parsed[1]);
  return DumpJson(parsed[0]);
}

}  // namespace belay::helm
