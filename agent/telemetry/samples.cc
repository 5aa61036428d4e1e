#include "agent/telemetry/samples.h"

#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace belay::telemetry {

std::string Render(const Samples& samples) {
  prometheus::Registry registry;
  const auto gauge = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  };
  gauge("belay_build_info", "The agent's version.")
      .Add({{"version", samples.version}, {"commit", samples.commit}})
      .Set(1);
  gauge("belay_audit_mode", "1 when refusals and repairs are only reported.")
      .Add({})
      .Set(samples.audit ? 1 : 0);
  gauge("belay_teardown_blockers", "Hooks and objects at which deletes have stopped.")
      .Add({})
      .Set(samples.teardown_blockers);
  gauge("belay_journal_lag_seconds", "How long the oldest change to a record has waited to be read.")
      .Add({})
      .Set(samples.journal_lag.count());

  auto& stuck =
      gauge("belay_release_stuck_seconds", "The longest that a release in this state has not changed.");
  for (const core::State state : core::kStates) {
    if (state == core::State::kHealthy || state == core::State::kRemoved) continue;
    const auto longest = samples.longest_unchanged.find(state);
    stuck.Add({{"state", std::string(ToString(state))}})
        .Set(longest == samples.longest_unchanged.end() ? 0 : static_cast<double>(longest->second.count()));
  }
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace belay::telemetry
