// Starts what ReleasePolicies ask for: rollbacks, letting orphans go, and unattended teardowns.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "agent/base/work_queue.h"
#include "agent/operations/runner/runner.h"

namespace belay::operations {

class Steward {
 public:
  // While `enforcing` returns false, chores are only reported. `uninstall_open` says that Helm is still
  // going through an uninstall that was refused.
  Steward(Context& context, Runner& runner, std::function<bool()> enforcing,
          std::function<bool(const ReleaseKey&)> uninstall_open);

 private:
  // False to look again later.
  bool Attend(const ReleaseKey& key);
  bool RollBack(const ReleaseSnapshot& snapshot, const v1::PlanRequest& request);
  bool Submit(const ReleaseKey& key, const v1::PlanRequest& request);

  Context& context_;
  Runner& runner_;
  const std::function<bool()> enforcing_;
  const std::function<bool(const ReleaseKey&)> uninstall_open_;
  const Caller belay_;
  // The UID of each failed record that has had its one try. The queue's one thread alone uses it.
  std::map<ReleaseKey, std::string> tried_;
  WorkQueue<ReleaseKey> queue_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::operations
