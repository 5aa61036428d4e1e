// Reads the records of Helm 3 and Helm 4.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string>
#include <vector>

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
// Secret type, or with a name, namespace or revision that differs from its Secret's.
absl::StatusOr<Record> DecodeRecord(const Secret& secret);

// A record's texts. They may hold secrets.
struct Documents {
  std::string manifest;
  std::vector<std::string> hooks;  // hooks[i] is the manifest of Contents::hooks[i].
  std::vector<std::string> crds;   // The manifest files under the chart's crds/ folder.
  std::string values;              // What the user supplied, as a JSON object.
};

absl::StatusOr<Documents> ReadDocuments(const Secret& secret);

}  // namespace belay::helm
