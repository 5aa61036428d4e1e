// A release as Helm's dry run prints it: how much memory it takes to work on, and the record that it gives.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "agent/helm/manifest.h"
#include "agent/helm/secret.h"

namespace belay::helm {

// Each is well past what real charts fit into a record of 1 MiB.
inline constexpr std::size_t kMaxRenderedBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxRenderedNodes = 250'000;
inline constexpr std::size_t kMaxRenderedTextBytes = std::size_t{8} << 20;
inline constexpr std::size_t kMaxRenderedDocumentBytes = std::size_t{4} << 20;
inline constexpr int kMaxRenderedJsonValues = 300'000;

inline YamlBudget RenderedBudget() {
  return {.max_nodes = kMaxRenderedNodes, .max_bytes = kMaxRenderedTextBytes};
}

// As MeasureYaml, and with the limit on one document.
absl::Status MeasureManifest(std::string_view manifest, YamlBudget& budget);

struct Rendered {
  Secret secret;    // Compressed, as Helm would store it.
  YamlBudget size;  // Of its manifest and hooks.
};

// InvalidArgument, naming the limit, for a release past one of those above.
absl::StatusOr<Rendered> ReadRendered(const ReleaseKey& key, std::string release);

}  // namespace belay::helm
