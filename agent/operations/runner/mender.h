// Starts the repairs that the agent may make unasked.
#pragma once

#include <functional>

#include "agent/base/work_queue.h"
#include "agent/operations/runner/runner.h"

namespace belay::operations {

class Mender {
 public:
  // While `enforcing` returns false, repairs are only reported.
  Mender(Context& context, Runner& runner, std::function<bool()> enforcing);

 private:
  void Notice(const ReleaseKey& key);
  // False to look again later.
  bool Mend(const ReleaseKey& key);

  Context& context_;
  Runner& runner_;
  const std::function<bool()> enforcing_;
  const Caller belay_;
  std::map<ReleaseKey, std::string> reported_;  // Plan digests. The queue's one thread alone uses it.
  WorkQueue<ReleaseKey> queue_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::operations
