// Reads collections page by page.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/kube/client.h"

namespace belay::kube {

struct ListOptions {
  std::string label_selector;
  std::string field_selector;
  bool metadata_only = false;
  int page_size = 250;
  // From the API server's watch cache, in one page: no read of etcd, and as far behind as a watch can be. A
  // Watcher takes only its first list so.
  bool from_cache = false;
  // ListAll applies it to each item before it reads the next, to bound its memory.
  std::function<void(json&)> slim;
};

// Calls `on_item` with each item's JSON, valid during the call, and returns the list's resourceVersion.
// Items of built-in kinds have no kind or apiVersion. A target with a name lists that object alone.
// OutOfRange means that the snapshot expired between pages: start again.
absl::StatusOr<std::string> List(const Client& client, const Target& target, const ListOptions& options,
                                 const std::function<void(std::string_view)>& on_item);

// On success `resource_version` receives the point from which a watch can follow on.
absl::StatusOr<std::vector<json>> ListAll(const Client& client, const Target& target,
                                          const ListOptions& options = {},
                                          std::string* resource_version = nullptr);

// One small request where the server reports how many items remain; otherwise it pages through metadata.
absl::StatusOr<std::int64_t> Count(const Client& client, const Target& target);

// The request that lists or watches `target` with these selectors.
absl::StatusOr<Request> CollectionRequest(const Target& target, const ListOptions& options, bool watch);

}  // namespace belay::kube
