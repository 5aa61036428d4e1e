// Reads and writes a restore's objects, with the caller's rights.
#pragma once

#include "agent/operations/restore/draft.h"

namespace belay::operations::restore {

// Whether the Secret `live` has other contents than `piece`, and is the release's to replace.
bool DiffersAsSecret(const ReleaseKey& key, const Piece& piece, const json& live);

class Writer {
 public:
  // Waits end at `deadline`, or when `stop` is requested.
  Writer(Context& context, const Caller& caller, const Draft& draft, Clock::time_point deadline = {},
         std::stop_token stop = {})
      : context_(context),
        client_(caller.client),
        draft_(draft),
        deadline_(deadline),
        stop_(std::move(stop)) {}

  const kube::Client& client() const { return client_; }
  // NotFound when the kind is not served.
  absl::StatusOr<kube::Target> TargetOf(const ObjectRef& ref, const json& object = nullptr) const;
  // Null when it does not exist, or its kind is not served. Of a cluster-scoped one, only the metadata.
  absl::StatusOr<json> Get(const ObjectRef& ref) const;
  // Tries until `attempt` gives something other than Unavailable. `what` completes "the time ran out waiting
  // for".
  absl::Status Await(const std::string& what, absl::FunctionRef<absl::Status()> attempt) const;
  absl::Status AwaitGone(const Sighting& object) const;

  // Creates what is missing, and waits first for what is being deleted. What exists is changed only as
  // Piece::base and Piece::replaces say. Returns whether it wrote anything.
  absl::StatusOr<bool> Ensure(const Piece& piece);
  // Takes an object from Piece::base to Piece::listed, as Helm would.
  absl::Status Deploy(const Piece& piece, bool dry_run = false) const;
  // AlreadyExists when the name is taken.
  absl::StatusOr<json> Create(const Piece& piece);
  // Gives what it has created the owners that came after it. A claim is left for its operator to adopt.
  absl::Status AddOwners();
  // Leaves the fields to those who had them, so that Helm's next server-side apply meets no conflict.
  absl::Status RestoreFieldManagers(const Piece& piece) const;

 private:
  json LiveOwners(const Piece& piece) const;
  absl::StatusOr<bool> TryToEnsure(const Piece& piece);
  absl::Status ReplaceSecret(const Piece& piece, const json& live);

  Context& context_;
  const kube::Client client_;
  const Draft& draft_;
  const Clock::time_point deadline_;
  const std::stop_token stop_;
  std::vector<const Piece*> orphans_;
};

// The same, for an object that has no copy: belay's own entry goes.
absl::Status DropOwnFieldManager(const kube::Client& client, const kube::Target& target);

}  // namespace belay::operations::restore
