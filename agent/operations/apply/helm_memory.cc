#include "agent/operations/apply/helm_memory.h"

#include <unistd.h>

#include <atomic>
#include <fstream>

#include "agent/base/scheduler.h"
#include "agent/base/status.h"

namespace belay::operations {
namespace {

// What a Helm that is starting is expected to need. One that changes a release soon only waits.
constexpr std::size_t kRenderingHelmBytes = std::size_t{128} << 20;
constexpr std::size_t kChangingHelmBytes = std::size_t{32} << 20;
constexpr std::chrono::minutes kSeatPatience{2};

struct HelmSeats {
  struct Use {
    bool changes = false;
    std::size_t bytes = 0;

    // The greatest is killed first.
    auto rank() const { return std::pair(!changes, bytes); }
  };

  bool HasRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::size_t expected = kRenderingHelmBytes;
    for (const auto& [seat, use] : uses)
      expected += std::max(use.bytes, use.changes ? kChangingHelmBytes : kRenderingHelmBytes);
    return uses.empty() || expected <= limit;
  }

  std::atomic<std::size_t> limit = SIZE_MAX;
  Mutex mutex;
  Condition freed;
  std::map<const HelmSeat*, Use> uses ABSL_GUARDED_BY(mutex);
};

HelmSeats& Seats() {
  static auto* const seats = new HelmSeats;
  return *seats;
}

// Without the program's own pages, which all Helms share and the kernel can drop. `--helm` may name a script.
std::size_t PrivateBytes(pid_t pid) {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::size_t shared = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid)) >> mapped >> resident >> shared;
  std::size_t bytes = (resident - std::min(shared, resident)) * getpagesize();
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", pid));
  for (pid_t child = 0; children >> child;) bytes += PrivateBytes(child);
  return bytes;
}

}  // namespace

void SetHelmMemoryLimit(std::size_t bytes) { Seats().limit = bytes; }
std::size_t HelmMemoryLimit() { return Seats().limit; }

absl::StatusOr<std::unique_ptr<HelmSeat>> HelmSeat::Take(bool changes, const std::stop_token& stop) {
  std::unique_ptr<HelmSeat> seat(new HelmSeat(changes));
  HelmSeats& seats = Seats();
  const MutexLock lock(seats.mutex);
  const auto has_room = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return seats.HasRoom(); };
  if (!seats.freed.Wait(seats.mutex, has_room, Scheduler::Current().SteadyTime() + kSeatPatience, stop)) {
    if (stop.stop_requested()) return absl::CancelledError("cancelled before Helm started");
    return ResourceExhausted(
        "other runs of Helm have held its memory limit of {} MiB (--helm-memory) for {} minutes; try again "
        "later",
        HelmMemoryLimit() >> 20, kSeatPatience.count());
  }
  seats.uses[seat.get()] = {changes};
  return seat;
}

HelmSeat::~HelmSeat() {
  HelmSeats& seats = Seats();
  const MutexLock lock(seats.mutex);
  seats.uses.erase(this);
  seats.freed.NotifyAll();
}

absl::Status HelmSeat::Watch(pid_t pid) {
  // If the kernel has to choose after all, it takes Helm and leaves the agent.
  if (!std::exchange(watched_, true)) std::ofstream(fmt::format("/proc/{}/oom_score_adj", pid)) << 1000;
  const HelmSeats::Use own{changes_, PrivateBytes(pid)};
  const std::size_t limit = HelmMemoryLimit();
  HelmSeats& seats = Seats();
  const MutexLock lock(seats.mutex);
  if (std::exchange(seats.uses[this], own).bytes > own.bytes) seats.freed.NotifyAll();
  std::size_t total = 0;
  bool first_to_go = true;
  for (const auto& [seat, use] : seats.uses) {
    total += use.bytes;
    first_to_go = first_to_go && use.rank() <= own.rank();
  }
  if (own.bytes <= limit && (total <= limit || !first_to_go)) return absl::OkStatus();
  return ResourceExhausted(
      "Helm was stopped at its memory limit of {} MiB (--helm-memory){}. Look for a long list, YAML aliases "
      "or "
      "a loop in the chart and its values",
      limit >> 20,
      own.bytes > limit
          ? ""
          : fmt::format(", which all running Helms share; this one had {} MiB", own.bytes >> 20));
}

}  // namespace belay::operations
