// How one live object differs from a revision's, as the API server's dry runs show it.
#pragma once

#include <absl/status/statusor.h>

#include "agent/kube/client.h"
#include "agent/operations/apply/fields.h"

namespace belay::operations {

// One object, as manifests have it.
struct Listings {
  ObjectRef ref;
  const json* target = nullptr;
  const json* base = nullptr;                  // In the manifest that Helm starts from, if there.
  const std::vector<json>* earlier = nullptr;  // In other revisions that may have left fields behind.
};

struct Drift {
  std::optional<LiveObject> live;
  // What must change to reach the target, apart from what differs between the base and the target.
  std::vector<Field> fields;
  std::vector<Field> conflicts;
  // What the base must list for Helm to set `fields` back. Null when it does so anyway.
  json baseline;
  std::string doubt;  // Why `fields` may be incomplete.
  std::string
      applier;  // The engine's field manager, if that applied it server-side. Its fields count as Helm's.
};

// Thread-safe.
class DriftFinder {
 public:
  // `engines` are the field managers under which the Helm library has made revisions.
  DriftFinder(const kube::Client& client, std::shared_ptr<const Catalog> catalog, ReleaseKey key,
              bool server_side, std::set<std::string> engines)
      : client_(client),
        catalog_(std::move(catalog)),
        key_(std::move(key)),
        server_side_(server_side),
        engines_(std::move(engines)) {}

  // Changes nothing. An object of another release is compared only if this one `takes` it.
  absl::StatusOr<Drift> Find(const Listings& listings, bool takes = false) const;
  // Sends the patch that Helm would, given the baseline. Not for server-side apply.
  absl::Status SetBack(const Listings& listings) const;

 private:
  class Trial;
  absl::StatusOr<json> Read(const kube::Target& address) const;

  const kube::Client& client_;
  const std::shared_ptr<const Catalog> catalog_;
  const ReleaseKey key_;
  const bool server_side_;
  const std::set<std::string> engines_;
};

}  // namespace belay::operations
