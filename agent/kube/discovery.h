// Asks an API server what it is and which kinds it serves.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>

#include "agent/base/mutex.h"
#include "agent/kube/client.h"
#include "agent/model/catalog.h"

namespace belay::kube {

// A group whose APIService is down is no error: it lands in unavailable_groups.
// Without `aggregated`, as before Kubernetes 1.27, it takes one request for each group version.
absl::StatusOr<Catalog> Discover(const Client& client, bool aggregated = true);

// Thread-safe. A catalog that has been handed out never changes.
class DiscoveryCache {
 public:
  explicit DiscoveryCache(Client client) : client_(std::move(client)) {}

  // The latest catalog, never null. It is empty until a Refresh has succeeded. Makes no request.
  std::shared_ptr<const Catalog> Get() const;
  // A failure keeps the previous catalog.
  absl::Status Refresh();

 private:
  Client client_;
  std::atomic<std::int64_t> reads_ = 0;
  mutable Mutex mutex_;
  std::int64_t newest_read_ ABSL_GUARDED_BY(mutex_) = 0;  // A slow, older answer must not replace it.
  // ReadLiveObject refuses an empty catalog, so that it cannot pass for a cluster with no kinds.
  std::shared_ptr<const Catalog> catalog_ ABSL_GUARDED_BY(mutex_) = std::make_shared<const Catalog>();
};

struct Version {
  int major = 0;
  int minor = 0;
  std::string text;  // Such as "v1.34.3+k3s1".
};

absl::StatusOr<Version> ServerVersion(const Client& client);

}  // namespace belay::kube
