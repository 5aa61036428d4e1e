// Sees a tracked release out, once its engine's object is being deleted and that is allowed.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "agent/base/work_queue.h"
#include "agent/operations/runner/runner.h"

namespace belay::operations {

class Usher {
 public:
  // While `enforcing` returns false, it leaves the engine to itself.
  Usher(Context& context, Runner& runner, std::function<bool()> enforcing);

 private:
  struct Attempt {
    bool resumed = false;  // The engine has been told that it may go on.
    bool unattended = false;
    Time next{};  // A plan reads much of the cluster, so only a change of `unattended` brings one forward.
    std::string refusal;
  };

  // False to look again later.
  bool Attend(const ReleaseKey& key);
  absl::Status Begin(const ReleaseKey& key);
  absl::Status TearDown(const ReleaseSnapshot& snapshot, Attempt& attempt);

  Context& context_;
  Runner& runner_;
  const std::function<bool()> enforcing_;
  const Caller belay_;
  std::map<ReleaseKey, Attempt> attempts_;  // The queue's one thread alone uses it.
  WorkQueue<ReleaseKey> queue_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::operations
