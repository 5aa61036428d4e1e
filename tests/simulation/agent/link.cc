#include "tests/simulation/agent/link.h"

#include "agent/base/status.h"

namespace belay::simulation {

absl::Status Link::Wait(Clock::duration length) const {
  if (!crashed) world.scheduler.Sleep(length);
  return crashed ? absl::CancelledError("belay has crashed") : absl::OkStatus();
}

Milliseconds Link::ReadLatency(Kind kind) const {
  if (kind == Kind::kRecord && world.Has(Fault::kSlowRecords)) return world.Between(4000, 8000);
  return world.Has(Fault::kSlowReads) ? world.Between(100, 4000) : world.Between(1, kPrompt.count());
}

absl::Status Link::Outage(Kind kind) const {
  if (crashed) return absl::CancelledError("belay has crashed");
  const bool fails = (kind >= Kind::kFleetSecret && world.Has(Fault::kUnreadableEngine)) ||
                     (world.Has(Fault::kFailedRequests) && (world.options.scripted || world.random.OneIn(2)));
  if (fails) world.Count(Seen::kRequestFailed);
  return fails ? absl::UnavailableError("the connection broke") : absl::OkStatus();
}

absl::Status Link::Write(Kind kind, absl::FunctionRef<absl::Status()> writer) const {
  BELAY_RETURN_IF_ERROR(Wait(world.Between(2, 80)));
  BELAY_RETURN_IF_ERROR(Outage(kind));
  BELAY_RETURN_IF_ERROR(writer());
  return Outage(kind);
}

absl::Status Link::Commit(absl::FunctionRef<void()> writer) const {
  BELAY_RETURN_IF_ERROR(
      Wait(world.Has(Fault::kSlowCommits) ? world.Between(500, 4000) : world.Between(1, 10)));
  if (world.Has(Fault::kFailedCommits)) {
    world.Count(Seen::kCommitFailed);
    world.trash_referee.CommitFailed();
    return absl::ResourceExhaustedError("the disk is full");
  }
  writer();
  return absl::OkStatus();
}

}  // namespace belay::simulation
