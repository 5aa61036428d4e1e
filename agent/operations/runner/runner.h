// Runs operations: journaled first, one at a time for each release, and whether or not anyone watches.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <deque>
#include <filesystem>
#include <semaphore>

#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "agent/operations/runner/operation.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

class Runner {
 public:
  // Processes that share a journal take turns through files in `lock_dir`.
  Runner(Context& context, std::filesystem::path lock_dir);
  // Stops what is running. In the agent those operations stay open, for the next start to finish or close.
  ~Runner();

  // Reads the journal's operations. The agent then queues the sequels of those that a crash left open.
  absl::Status Load();

  absl::StatusOr<v1::Plan> Plan(const Caller& caller, const v1::PlanRequest& request);
  absl::StatusOr<std::shared_ptr<Operation>> Submit(const Caller& caller, v1::PlanRequest request,
                                                    const v1::OperationOptions& options);

  // Null when there is none.
  std::shared_ptr<Operation> Find(const std::string& id) const;
  // Oldest first.
  std::vector<std::shared_ptr<Operation>> All() const;
  bool IsBusy(const ReleaseKey& key) const;
  // One that is still queued ends at once.
  void Cancel(const std::shared_ptr<Operation>& operation);

 private:
  struct Job {
    std::shared_ptr<Operation> operation;
    Caller caller;
    v1::PlanRequest request;
    std::string plan_digest;
    bool sequel = false;
  };

  absl::StatusOr<v1::Plan> PlanOf(Action& action, const v1::PlanRequest& request) const;
  // Returns `operation`, or the earlier one that has its idempotency key.
  absl::StatusOr<std::shared_ptr<Operation>> List(const std::shared_ptr<Operation>& operation);
  void Enqueue(Job job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunNext(const ReleaseKey& key);
  absl::Status Perform(const Job& job);
  absl::Status PerformSequel(const Job& job);
  absl::Status CarryOut(Action& action, Operation& operation, const std::string& plan_digest);
  void Finish(const Job& job, const absl::Status& status);
  void ForgetOld(const ReleaseKey& key);

  Context& context_;
  const std::filesystem::path lock_dir_;
  std::counting_semaphore<> planners_;
  std::atomic<bool> stopping_ = false;
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<Operation>> operations_ ABSL_GUARDED_BY(mutex_);
  std::map<ReleaseKey, std::deque<Job>> waiting_
      ABSL_GUARDED_BY(mutex_);  // A release is here while it has a task.
  TaskGroup tasks_;
};

// Checks the release's name and the caller's right to read it. The action refers to all three arguments.
absl::StatusOr<std::unique_ptr<Action>> MakeAction(Context& context, const Caller& caller,
                                                   const v1::PlanRequest& request);

// What finishes or safely closes an operation that was running when the agent stopped; null when nothing
// needs doing. `request` is the Ticket's, and `checkpoint` is null if the action made none.
std::unique_ptr<Action> MakeSequel(Context& context, const Caller& caller, const v1::PlanRequest& request,
                                   const json& checkpoint);

class ReleaseReconciler {
 public:
  ReleaseReconciler(Context& context, Runner& runner);

 private:
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::operations
