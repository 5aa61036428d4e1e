// Reads the fields that several engines' objects have in common.
#pragma once

#include <absl/strings/escaping.h>

#include <initializer_list>

#include "agent/kube/object.h"
#include "agent/model/desired.h"

namespace belay::adapters {

using Type = json::value_t;

// Complains of the first of these fields that is present with another type, if any. Such an object is of a
// schema that belay does not know, and reading the field as empty could pass for consent.
inline std::string TypeFault(const json& object,
                             std::initializer_list<std::pair<std::string_view, Type>> fields) {
  for (const auto& [pointer, type] : fields) {
    const json& value = At(object, pointer);
    if (!value.is_null() && value.type() != type)
      return "belay does not know this form of " + std::string(pointer);
  }
  return "";
}

inline std::string FirstOf(std::initializer_list<std::string> texts) {
  const auto* found = std::ranges::find_if_not(texts, &std::string::empty);
  return found == texts.end() ? "" : *found;
}

inline bool IsTerminating(const json& object) { return !Text(object, "/metadata/deletionTimestamp").empty(); }

inline Desired With(Desired desired, Intent intent, std::string why = "") {
  desired.intent = intent;
  desired.why = std::move(why);
  return desired;
}

// `version` if it names one chart version, and nothing for a range or a template.
inline std::string ExactVersion(const std::string& version) {
  const std::string core = version.substr(0, version.find_first_of("-+"));
  const bool exact = std::ranges::count(core, '.') == 2 &&
                     core.find_first_not_of("v0123456789.") == std::string::npos &&
                     version.find_first_of(" ,|{") == std::string::npos;
  return exact ? version : "";
}

// A Secret's data, decoded.
inline std::map<std::string, std::string> SecretData(const json& secret) {
  std::map<std::string, std::string> data;
  for (const auto& [key, encoded] : TextMap(secret, "/data")) absl::Base64Unescape(encoded, &data[key]);
  return data;
}

}  // namespace belay::adapters
