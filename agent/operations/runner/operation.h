// One operation's state: shared with its watchers, and written to the journal. Thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <variant>

#include "agent/base/scheduler.h"
#include "agent/base/turns.h"
#include "agent/journal/journal.h"
#include "agent/kube/config.h"
#include "agent/operations/action.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

// What the journal keeps beside the v1::Operation.
struct Ticket {
  v1::PlanRequest request;  // With no chart, values or password.
  std::string request_digest;
  std::string idempotency_key;
  std::optional<kube::Identity> identity;
  bool automatic = false;
};

class Operation final : public Execution {
 public:
  Operation(journal::Journal& journal, v1::Operation state, Ticket ticket, json checkpoint = nullptr);
  static absl::StatusOr<std::shared_ptr<Operation>> Restore(journal::Journal& journal,
                                                            const journal::Operation& stored);

  const ReleaseKey& key() const { return key_; }
  const Ticket& ticket() const { return ticket_; }
  v1::Operation snapshot() const;
  json checkpoint() const { return checkpoint_.Get(); }
  bool done() const;

  // Waits until the state has moved past `version`, and returns its version then.
  int WaitForChange(int version, std::chrono::milliseconds timeout) const;

  absl::Status Save();
  absl::Status Start(const v1::Plan& plan);
  void Finish(const absl::Status& status);
  void Cancel() { stop_.request_stop(); }

  std::string id() const override { return id_; }
  std::stop_token stop() const override { return stop_.get_token(); }
  void Say(std::string message) override;
  absl::Status Checkpoint(json state) override;
  void SetResult(std::string result) override;
  void SetTeardown(v1::TeardownReport report) override;

 private:
  void Change(absl::FunctionRef<void(v1::Operation&)> change);

  journal::Journal& journal_;
  const std::string id_;
  const ReleaseKey key_;
  const Ticket ticket_;
  std::stop_source stop_;
  Turns<std::monostate> saves_;  // So that an older one never follows a newer.
  mutable Mutex mutex_;
  mutable Condition changed_;
  int version_ ABSL_GUARDED_BY(mutex_) = 1;
  v1::Operation state_ ABSL_GUARDED_BY(mutex_);
  Guarded<json> checkpoint_;
};

}  // namespace belay::operations
