// One limit on the memory of all the Helms that this process runs.
//
// A container has no cgroup to hand out, and no rlimit holds a Go program: RLIMIT_AS counts the address space
// that its runtime only reserves, and RLIMIT_DATA lets one mapping of any size over that space pass. So belay
// measures each Helm while it runs, and kills one before the kernel would kill the container.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <cstddef>
#include <stop_token>

#include "agent/model/common.h"

namespace belay::operations {

void SetHelmMemoryLimit(std::size_t bytes);
std::size_t HelmMemoryLimit();

// One running Helm's place under the limit.
class HelmSeat {
 public:
  // Waits for up to two minutes while the others leave too little. A Helm that `changes` a release is the
  // last to be killed.
  static absl::StatusOr<std::unique_ptr<HelmSeat>> Take(bool changes, const std::stop_token& stop);
  HelmSeat(const HelmSeat&) = delete;
  HelmSeat& operator=(const HelmSeat&) = delete;
  ~HelmSeat();

  // Measures the process and its descendants. ResourceExhausted when it is the one that must go.
  absl::Status Watch(pid_t pid);

 private:
  explicit HelmSeat(bool changes) : changes_(changes) {}

  const bool changes_;
  bool watched_ = false;
};

}  // namespace belay::operations
