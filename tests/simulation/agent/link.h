// One process of the agent, as the world sees it: each of its requests takes time, and may fail.
#pragma once

#include "agent/kube/client.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

// Once the process has crashed, all that it asks for is Cancelled and has no effect.
struct Link {
  // Slowness comes before a read or after it, when the answer may be stale by the time that it arrives.
  template <typename Reader>
  auto Read(Kind kind, Milliseconds timeout, Reader reader) const -> decltype(reader()) {
    Milliseconds latency = ReadLatency(kind);
    if (latency > timeout) {
      if (absl::Status status = Wait(timeout); !status.ok()) return status;
      return absl::UnavailableError("the request timed out");
    }
    if (latency > kPrompt && !world.options.scripted && world.random.OneIn(2))
      Wait(std::exchange(latency, Milliseconds(1))).IgnoreError();
    const absl::Status outage = Outage(kind);
    auto answer = outage.ok() ? reader() : outage;
    if (absl::Status status = Wait(latency); !status.ok()) return status;
    return answer;
  }
  // A write whose answer is lost has been made.
  absl::Status Write(Kind kind, absl::FunctionRef<absl::Status()> writer) const;
  absl::Status Commit(absl::FunctionRef<void()> writer) const;
  absl::Status Wait(Clock::duration length) const;
  absl::Status Outage(Kind kind) const;
  Milliseconds ReadLatency(Kind kind) const;

  static constexpr Milliseconds kPrompt{8};
  static constexpr Milliseconds kUsualTimeout{30'000};

  World& world;
  bool crashed = false;
};

// The REST API of the cluster and of its engine's, for kube::Client. It refers to `link`.
kube::Client::Server RestApi(const Link& link);

}  // namespace belay::simulation
