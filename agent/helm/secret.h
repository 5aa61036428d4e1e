// The Kubernetes Secret that carries one Helm record. Every function in this folder is thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/model/common.h"

namespace belay::helm {

inline constexpr const char* kSecretType = "helm.sh/release.v1";

struct Secret {
  std::string ns;
  std::string name;
  std::string uid;
  std::string resource_version;
  Time created{};
  std::string manager;  // The field manager of data.release.
  std::string type;
  std::map<std::string, std::string> labels;
  std::map<std::string, std::string> annotations;
  // data.release after both base64 layers: gzip or plain JSON. Empty when it is absent or not base64.
  std::string payload;

  // Carried along so that an update loses nothing.
  std::map<std::string, std::string> other_data;  // Still base64. Has "release" when that cannot be decoded.
  std::string finalizers;                         // A JSON array, or empty.
  std::string owner_references;                   // A JSON array, or empty.
  bool immutable = false;

  bool operator==(const Secret&) const = default;
};

// Fails only when `text` is not an object with a metadata.name. DecodeRecord reports a bad data.release.
absl::StatusOr<Secret> ParseSecret(std::string_view text);

// The body of a create or an update. A uid and a resource_version, where set, make an update conditional.
json ToJson(const Secret& secret);

struct RecordId {
  std::string name;  // Of the release.
  int revision = 0;

  bool operator==(const RecordId&) const = default;
};

// "sh.helm.release.v1.NAME.vREVISION"
std::string RecordName(std::string_view release, int revision);
// Accepts exactly what RecordName gives for a revision of 1 or more.
std::optional<RecordId> ParseRecordName(std::string_view secret_name);

// A compact, versioned form without what the API server adds. Equal Secrets give equal bytes.
std::string Pack(const Secret& secret);
absl::StatusOr<Secret> Unpack(std::string_view bytes);

}  // namespace belay::helm
