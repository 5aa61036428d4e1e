#include "agent/operations/runner/mender.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/recover.h"

namespace belay::operations {
namespace {

// Helm passes through states that look stuck, such as two deployed revisions, for a few requests.
constexpr std::chrono::milliseconds kSettlingTime{200};

}  // namespace

Mender::Mender(Context& context, Runner& runner, std::function<bool()> enforcing)
    : context_(context),
      runner_(runner),
      enforcing_(std::move(enforcing)),
      belay_{.name = "belay", .client = context.client, .automatic = true},
      queue_(1, [this](const ReleaseKey& key) { return Mend(key); }),
      subscription_(context.inventory.Subscribe([this](const ReleaseKey& key) { Notice(key); })) {
  Notice({});
}

void Mender::Notice(const ReleaseKey& key) { queue_.Add(key, kSettlingTime); }

bool Mender::Mend(const ReleaseKey& key) {
  if (key.name.empty()) {
    for (const ReleaseSnapshot& snapshot : context_.inventory.All()) {
      if (core::MayRepairUnasked(snapshot)) queue_.Add(snapshot.release->key);
    }
    return true;
  }
  if (!core::MayRepairUnasked(context_.inventory.Get(key))) {
    reported_.erase(key);
    return true;
  }
  if (runner_.IsBusy(key)) return false;

  v1::PlanRequest request;
  request.set_namespace_(key.ns);
  request.set_name(key.name);
  request.mutable_recover();
  const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request);
  if (!plan.ok()) {
    spdlog::warn("{}: cannot plan its repair: {}", ToString(key), Message(plan.status()));
    return false;
  }
  const bool is_new = std::exchange(reported_[key], plan->digest()) != plan->digest();
  if (is_new && plan->has_refusal()) spdlog::warn("{}", plan->refusal().message());
  if (plan->steps().empty()) return !plan->has_refusal();

  if (!enforcing_()) {
    if (!is_new) return true;
    for (const v1::Step& step : plan->steps()) {
      spdlog::warn("{}: would {}, because {}", ToString(key), step.what(), step.why());
      context_.inventory.Note({.release = key,
                               .kind = std::string(event_kind::kRepair),
                               .who = "belay",
                               .what = "would " + step.what(),
                               .why = step.why()});
    }
    context_.metrics.CountRepair(telemetry::RepairResult::kAudited);
    return true;
  }
  if (const auto submitted = runner_.Submit(belay_, request, {}); !submitted.ok()) {
    spdlog::warn("{}: cannot start its repair: {}", ToString(key), Message(submitted.status()));
  }
  // Looking again costs nothing if it worked, and backs off if it keeps failing.
  return false;
}

}  // namespace belay::operations
