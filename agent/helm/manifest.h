// Reads manifests as Helm and Kubernetes do. Errors are InvalidArgument, and never quote a manifest.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "agent/base/json.h"
#include "agent/model/record.h"
#include "agent/model/recovery_plan.h"

namespace belay::helm {

// Limits for one manifest, or for all the manifests of one record.
inline constexpr std::size_t kMaxYamlDepth = 200;
inline constexpr std::size_t kMaxYamlNodes = 4'000'000;               // With aliases expanded.
inline constexpr std::size_t kMaxYamlBytes = std::size_t{128} << 20;  // Of scalars, with aliases expanded.
inline constexpr std::size_t kMaxYamlAliases = 50'000;
inline constexpr std::size_t kMaxObjects = 20'000;

// What the documents of one manifest or record have used of those limits.
struct YamlBudget {
  std::size_t nodes = 0;
  std::size_t bytes = 0;
  std::size_t aliases = 0;
  std::size_t objects = 0;
  bool exceeded = false;
  std::size_t max_nodes = kMaxYamlNodes;
  std::size_t max_bytes = kMaxYamlBytes;

  // Sets `exceeded`, and returns the error that names the limit.
  absl::Status Exceed(std::size_t limit, std::string_view unit);
};

// The objects in order, with lists flattened. Those without a kind or a name are left out.
absl::StatusOr<std::vector<ManifestObject>> IndexManifest(std::string_view manifest,
                                                          std::string_view default_ns);

enum class Schemas : std::uint8_t {
  kCheck,
  kSkip,  // A CRD's spec may go unread, and so unchecked.
};

// Like IndexManifest, but keeps objects without a name: a hook may have a generateName instead.
absl::StatusOr<std::vector<ManifestObject>> IndexObjects(std::string_view manifest,
                                                         std::string_view default_ns, YamlBudget& budget,
                                                         Schemas schemas = Schemas::kCheck);

inline bool IsUnnamed(const ManifestObject& object) { return object.ref.name.empty(); }

// The texts between `---` lines, as views of `manifest`. Blank and comment-only ones are left out.
std::vector<std::string_view> SplitManifest(std::string_view manifest);

// Leaves every other byte alone, except in a document where the change has no place of its own (an item to
// drop from a list, an apiVersion shared through an anchor): that document's objects are written as JSON.
// NotFound when a change names no object of the manifest.
absl::StatusOr<std::string> RewriteApis(std::string_view manifest, std::string_view default_ns,
                                        const std::vector<ApiChange>& changes);

// The objects of one or more documents, with lists flattened and scalars typed by YAML 1.1, as in Kubernetes.
absl::StatusOr<std::vector<json>> DocumentToJson(std::string_view yaml);

// Charges every document of `yaml` to `budget`, and expands no alias. The only error is a limit that was
// passed: what is not YAML is left for Helm to explain. `visit`, if set, sees each scalar that is no key.
absl::Status MeasureYaml(std::string_view yaml, YamlBudget& budget,
                         const std::function<void(std::string_view)>& visit = nullptr);

// The first document of a file such as a kubeconfig. Scalars stay strings, except below an "extension" key,
// whose reader is another program.
absl::StatusOr<json> ParseSettings(std::string_view yaml);
// JSON that a YAML reader takes for the same value.
std::string ToYamlText(const json& value);

}  // namespace belay::helm
