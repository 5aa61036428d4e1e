// What the core's effects are carried out on. The simulation has its own.
#pragma once

#include "agent/core/effects.h"
#include "agent/journal/journal.h"
#include "agent/kube/discovery.h"
#include "agent/telemetry/metrics.h"

namespace belay::runtime {

// The API server and the journal. Thread-safe; each call may block.
class Environment {
 public:
  virtual ~Environment() = default;

  // A cluster without belay's CRDs has no policies and no permits. An empty `ns` means every namespace.
  virtual absl::StatusOr<std::vector<Policy>> ListPolicies() = 0;
  virtual absl::StatusOr<std::vector<Permit>> ListPermits(const std::string& ns) = 0;
  virtual absl::Status UpdatePermit(const core::effect::UpdatePermit& update) = 0;
  // With a deadline it also counts a CRD's instances, and looks for a volume's Node. Unavailable is worth
  // another try.
  virtual core::ObjectReading ReadObject(const ObjectRef& ref,
                                         std::optional<core::Milliseconds> deadline) = 0;

  // The same for objects of one kind, with no deadline. It may stop at an error that is worth another try.
  virtual std::map<ObjectRef, core::ObjectReading> ReadObjects(const std::vector<ObjectRef>& refs);

  virtual absl::StatusOr<std::vector<Release>> LoadReleases() = 0;
  virtual absl::StatusOr<std::string> ReadBody(const ReleaseKey& key, const std::string& id) = 0;
  virtual absl::Status Commit(const core::Unsaved& change) = 0;
  virtual absl::Status Forget(const ReleaseKey& key) = 0;
};

// The real API server and the real journal. It refers to `discovery`, `journal` and `metrics`.
std::unique_ptr<Environment> MakeEnvironment(kube::Client client, kube::DiscoveryCache& discovery,
                                             journal::Journal& journal, telemetry::Metrics& metrics,
                                             bool in_agent = false);
// In every namespace. Empty when they cannot be counted.
std::optional<int> CountInstances(const kube::Client& client, const Catalog& catalog,
                                  const std::string& crd_name);

// Called exactly once, from any thread and possibly at once. It must not block.
using Done = std::function<void(absl::Status)>;

// The admission policy in the API server, as in the effects of these names. Neither blocks.
struct PolicyControl {
  std::function<void(Done)> settle;
  std::function<void(const ReleaseKey&, const std::vector<LiveObject>&, const std::string& user, Done)> pass;
};

// Starts the operation that an effect asks for. It may block.
using Performer = std::function<core::input::Performed(const core::effect::Perform&)>;

}  // namespace belay::runtime
