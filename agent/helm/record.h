// Reads and changes the records of Helm 3 and Helm 4.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "agent/base/time.h"
#include "agent/helm/secret.h"
#include "agent/model/record.h"

namespace belay::helm {

inline constexpr std::size_t kMaxInflatedBytes = std::size_t{64} << 20;
// A Record keeps the start of longer texts, and the first annotations.
inline constexpr std::size_t kMaxDescriptionBytes = 1024;
inline constexpr std::size_t kMaxNameBytes = 256;
inline constexpr std::size_t kMaxAnnotationBytes = 1024;
inline constexpr std::size_t kMaxAnnotations = 64;

// InvalidArgument, naming the cause, for a record that is empty, corrupt, past a limit, or forged: of another
// Secret type, or with a name or revision that differs from its Secret's.
absl::StatusOr<Record> DecodeRecord(const Secret& secret);

// A record's texts. They may hold secrets.
struct Documents {
  std::string manifest;
  std::vector<std::string> hooks;  // hooks[i] is the manifest of Contents::hooks[i].
  std::string values;              // What the user supplied, as a JSON object.
  bool server_side = false;        // Helm 4 used server-side apply for it.
};

absl::StatusOr<Documents> ReadDocuments(const Secret& secret);

// The size of the record's JSON, by the record's own word.
std::size_t InflatedSize(const Secret& secret);

// In these three, every field that is not named survives byte for byte.

// Sets info.status, info.description and the status and modifiedAt labels, and clears info.deleted unless
// `status` is an uninstall's. Keeps uid and resource_version, so that the update is conditional.
absl::StatusOr<Secret> WithStatus(const Secret& secret, HelmStatus status, std::string_view description,
                                  Time now = Now());

// Sets the manifest. Keeps uid and resource_version likewise.
absl::StatusOr<Secret> WithManifest(const Secret& secret, std::string_view manifest);

// A Secret to create: a copy of `secret` as `revision` of the same install, last deployed at `now`.
absl::StatusOr<Secret> AsNewRevision(const Secret& secret, int revision, HelmStatus status,
                                     std::string_view description, Time now,
                                     std::optional<std::string_view> manifest = std::nullopt);

}  // namespace belay::helm
