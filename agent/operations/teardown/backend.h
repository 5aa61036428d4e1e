// How a release's source takes part in its teardown.
#pragma once

#include "agent/operations/teardown/draft.h"

namespace belay::teardown {

// One request to delete a release.
struct Deletion {
  operations::Context& context;
  operations::Caller caller;
  v1::DeleteSpec spec;
  json checkpoint;           // Null, or the operation's last one.
  ReleaseSnapshot snapshot;  // What the plan is made from.
  Terms terms;
};

// It refers to its Deletion. An error stops the teardown.
class TeardownBackend {
 public:
  explicit TeardownBackend(const Deletion& deletion);
  virtual ~TeardownBackend() = default;

  // Planning, which changes nothing.
  // Why the release is not to be deleted, or OK.
  virtual absl::Status Objection() const = 0;
  virtual absl::StatusOr<Composition> Compose() = 0;
  // Describes a prepared draft, or refuses it.
  virtual absl::Status Describe(Draft& draft, v1::Plan& plan) = 0;

  // Carries the draft out, surveying again as it goes, and sets the operation's report. See executor.cc.
  virtual absl::Status Run(Draft& draft, operations::Execution& execution);

  // Run calls the rest, in this order.
  // Before any change. The guard must then let the release go, with the data in `confirmed`.
  virtual absl::Status Open(const std::vector<Sighting>& confirmed) = 0;
  // Pre-delete hooks follow. Not called when there are none.
  virtual absl::Status BeginHooks() { return absl::OkStatus(); }
  // It stopped before its first removal: undo what the other calls have done.
  virtual absl::Status CallOff() = 0;
  // The pre-delete hooks have passed, and removals follow. A later Composition has none of those hooks.
  virtual absl::Status BeginRemovals() { return absl::OkStatus(); }
  // The post-delete hooks have passed too. Not called when there are none.
  virtual absl::Status EndHooks() { return absl::OkStatus(); }
  // All that will go has gone, except for the release's own namespace.
  virtual absl::Status Close() = 0;

  // Reads the release again. Fails if it is no longer the one that was planned for.
  absl::StatusOr<std::shared_ptr<const Release>> Confirm() const;
  // Durably, for the Composition of a later teardown (see Removal.traced).
  absl::Status Trace(std::vector<Sighting> objects) const;
  // What a later backend needs of this one after a crash.
  virtual json Checkpoint() const = 0;
  Time confirmed() const { return confirmed_; }

 protected:
  // Journals the removal: by the caller's confirmed plan, or by the consent that the agent acts on.
  // In the agent, it then waits for the guard to follow.
  absl::Status Authorize(const std::vector<Sighting>& confirmed) const;
  absl::Status EndRemoval() const;

  const Deletion& deletion_;
  operations::Context& context_;
  const operations::Caller& caller_;
  const ReleaseSnapshot& snapshot_;
  const Release& release_;
  const ReleaseKey& key_;
  const std::string version_;  // As in core::VersionOf.
  const Time confirmed_;       // The checkpoint keeps it.
  operations::Execution* execution_ = nullptr;
};

using BackendFactory = std::unique_ptr<TeardownBackend> (*)(const Deletion&);

std::unique_ptr<TeardownBackend> MakeHelmBackend(const Deletion& deletion);

}  // namespace belay::teardown
