#include "agent/operations/tracked/backend.h"

#include <algorithm>
#include <condition_variable>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/tracked.h"
#include "agent/operations/permit.h"
#include "agent/operations/teardown/composition.h"
#include "agent/operations/tracked/objects.h"

namespace belay::operations {
namespace {

using nlohmann::json;

constexpr Seconds kHookPollInterval{1};

class TrackedBackend final : public teardown::TeardownBackend {
 public:
  TrackedBackend(Context& context, const Caller& caller, Execution& execution,
                 const ReleaseSnapshot& snapshot, std::string reason, Seconds timeout)
      : context_(context),
        caller_(caller),
        execution_(execution),
        snapshot_(snapshot),
        key_(snapshot.release->key),
        tracking_(*snapshot.release->tracking),
        reason_(std::move(reason)),
        timeout_(timeout) {}

  absl::Status Open() override {
    if (!context_.in_agent()) {
      BELAY_RETURN_IF_ERROR(
          Grant(context_, caller_, {.release = key_, .reason = "belay delete", .expires = Now() + timeout_})
              .status());
    }
    BELAY_RETURN_IF_ERROR(Authorise());
    if (context_.in_agent()) BELAY_RETURN_IF_ERROR(context_.settle_guard());
    return tracking_.present ? AwaitHooks() : absl::OkStatus();
  }

  absl::Status CallOff() override {
    if (snapshot_.release->removal || caller_.automatic) return absl::OkStatus();
    return context_.inventory.EndRemoval(key_, "the teardown stopped before its first removal");
  }

  // The engine runs the hooks.
  absl::Status BeginHooks() override { return absl::OkStatus(); }
  absl::Status Confirm() const override { return absl::OkStatus(); }
  absl::Status BeginRemovals() override { return absl::OkStatus(); }
  absl::Status EndHooks() override { return absl::OkStatus(); }

  absl::Status Close() override {
    bool by_person = false;
    BELAY_RETURN_IF_ERROR(Amend([&](Removal& removal) {
      removal.handed_over = true;
      by_person = removal.covers_data;
    }));
    // In the agent the Usher does this, and tries again if it fails.
    if (context_.in_agent() || !tracking_.present) return absl::OkStatus();
    return TrackerOf(context_).Prompt(tracking_, by_person);
  }

  absl::Status Trace(const std::vector<Sighting>& objects) override {
    return Amend([&](Removal& removal) {
      for (const Sighting& object : objects) {
        if (std::ranges::find(removal.traced, object) == removal.traced.end())
          removal.traced.push_back(object);
      }
    });
  }

  std::vector<teardown::Part> Discoveries() const override {
    return teardown::JournaledParts(*context_.inventory.releases().Get(key_));
  }

  absl::Status Save(json progress) override {
    return execution_.Checkpoint({{"incarnation", tracking_.install}, {"progress", std::move(progress)}});
  }

 private:
  absl::Status Amend(const std::function<void(Removal&)>& change) {
    return context_.inventory.releases().Decide(key_, [&](Release& release, journal::Change&) {
      if (!release.removal || !release.tracking || release.tracking->install != tracking_.install)
        return Refusal(v1::REASON_PLAN_CHANGED, "the release has been installed anew meanwhile");
      change(*release.removal);
      return absl::OkStatus();
    });
  }

  absl::Status Authorise() {
    const ReleaseSnapshot snapshot = context_.inventory.Get(key_);
    const std::optional<Removal>& earlier = snapshot.release->removal;
    if (earlier && !earlier->let_go)
      return Amend([&](Removal& removal) { removal.covers_data |= !caller_.automatic; });
    Removal removal{.authority = reason_.empty() ? "belay delete" : "belay delete: " + reason_,
                    .who = caller_.name,
                    .covers_data = true};
    if (caller_.automatic) {
      const std::optional<core::Consent> consent = core::LeavingConsent(snapshot_);
      if (!consent) return Refusal(v1::REASON_DATA_AT_RISK, "nobody has permitted its removal");
      removal.authority = consent->authority;
      removal.covers_data = consent->by_person;
    }
    return context_.inventory.BeginRemoval(key_, std::move(removal));
  }

  // The engine runs the delete hooks, and one that fails is a veto.
  absl::Status AwaitHooks() {
    if (!context_.in_agent() && snapshot_.desired.working)
      BELAY_RETURN_IF_ERROR(TrackerOf(context_).Prompt(tracking_, false));
    const Time deadline = Now() + timeout_;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (std::string said;;) {
      BELAY_ASSIGN_OR_RETURN(const std::string awaited, AwaitedByEngine(context_, key_));
      if (awaited.empty()) return absl::OkStatus();
      if (Now() >= deadline) return Refusal(v1::REASON_TEARDOWN_BLOCKED, "the time ran out: " + awaited);
      if (std::exchange(said, awaited) != awaited) execution_.Say("waiting: " + awaited);
      std::condition_variable_any().wait_for(lock, execution_.stop(), kHookPollInterval,
                                             [] { return false; });
      if (execution_.stop().stop_requested()) return absl::CancelledError("stopped before the first removal");
    }
  }

  Context& context_;
  const Caller& caller_;
  Execution& execution_;
  const ReleaseSnapshot& snapshot_;
  const ReleaseKey& key_;
  const Tracking& tracking_;
  const std::string reason_;
  const Seconds timeout_;
};

}  // namespace

std::unique_ptr<teardown::TeardownBackend> MakeTrackedBackend(Context& context, const Caller& caller,
                                                              Execution& execution,
                                                              const ReleaseSnapshot& snapshot,
                                                              std::string reason, Seconds timeout) {
  return std::make_unique<TrackedBackend>(context, caller, execution, snapshot, std::move(reason), timeout);
}

}  // namespace belay::operations
