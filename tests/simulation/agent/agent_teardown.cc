// Follows agent/operations/teardown, and the bookkeeping of agent/operations/tracked.
#include <algorithm>

#include "agent/core/chores.h"
#include "agent/core/history.h"
#include "agent/core/teardown.h"
#include "agent/core/teardown_waits.h"
#include "agent/core/tracked.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

constexpr Seconds kTeardownTimeout{40};
constexpr Seconds kHookDeadline{12};
constexpr Seconds kLookEvery{2};
constexpr const char* kRunningHooks = "Deletion by belay in progress: hooks";
constexpr const char* kRemovingObjects = "Deletion by belay in progress: objects";
static_assert(std::string_view(kRunningHooks).starts_with(core::kTeardownDescription));

std::string VersionOf(const Release& release) {
  return release.tracking ? release.tracking->install : core::VersionOf(release);
}

}  // namespace

// One attempt at the teardown that the checkpoint describes.
class Agent::Teardown {
 public:
  explicit Teardown(Agent& agent)
      : agent_(agent),
        world_(agent.world_),
        cluster_(world_.cluster),
        release_(*agent.release_),
        saved_(*agent.checkpoint_),
        deadline_(cluster_.now + kTeardownTimeout) {
    options_.crds = saved_.request.crds;
  }

  Steps Run() {
    if (!Open()) co_return;
    co_yield Pause::kBrief;
    if (hooks_[kWipeJob] && !IsUninstall(saved_.status)) SetStatus(HelmStatus::kUninstalling, kRunningHooks);
    co_yield RunHook(kWipeJob);
    SetStatus(HelmStatus::kUninstalling, kRemovingObjects);
    if (stopped() && !saved_.removing) CallOff();
    if (stopped()) co_return;
    saved_.removing = true;

    co_yield RemoveThrough(teardown::Stage::kAccess);
    co_yield RunHook(kNotifyJob);
    if (hooks_[kNotifyJob]) SetStatus(HelmStatus::kUninstalled, "Uninstallation complete");
    co_yield RemoveThrough(teardown::Stage::kNamespaces);
    if (stopped()) co_return;
    const teardown::Plan rest = MakePlan();
    if (!rest.waves.empty()) outcome.refusal = "something keeps creating objects";
    for (const teardown::Kept& kept : rest.kept) outcome.reported.set(PartNamed(kept.ref));
    co_yield Close();
  }

  TeardownOutcome outcome;

 private:
  bool stopped() const { return !outcome.refusal.empty() || outcome.blocker != kPartCount; }

  bool Refuse(const char* why) {
    outcome.refusal = why;
    return false;
  }

  bool IsSameVersion() {
    agent_.Refresh();
    return VersionOf(release_) == saved_.version || Refuse("someone has installed or upgraded the release");
  }

  bool Open() {
    agent_.Refresh();
    const ReleaseSnapshot snapshot = agent_.WithFreshIntent();
    const Revision* newest = release_.Newest();
    const Secret* last = cluster_.Last();
    if (saved_.version.empty()) {
      saved_.version = VersionOf(release_);
      saved_.had_removal = core::RemovalHolds(snapshot);
      if (newest != nullptr && last != nullptr)
        saved_.status = last->status, saved_.description = last->description;
    }
    if (saved_.version.empty()) return Refuse("none of its records can be read");
    if (!IsSameVersion()) return false;
    if (last != nullptr && IsPending(last->status) && world_.alice.steps.alive())
      return Refuse("its writer is alive");
    const Intent intent = snapshot.desired.intent;
    if (release_.tracking && (intent != Intent::kUnwanted || snapshot.desired.working) &&
        (saved_.request.automatic || release_.HasRecords())) {
      return Refuse("Argo CD is not ready for it");
    }

    Removal removal{.authority = "belay delete", .covers_data = true};
    if (saved_.request.automatic) {
      const std::optional<core::Consent> consent = core::UninstallConsent(snapshot);
      if (!consent) return Refuse("nobody has permitted its removal");
      removal = {.authority = consent->authority, .covers_data = consent->by_person};
    }
    release_.tracking ? ComposeTracked() : Compose();
    const bool under_way =
        release_.removal && (release_.tracking || newest == nullptr || IsUninstall(newest->record.status));
    if (saved_.request.automatic ? !core::RemovalHolds(snapshot) : !under_way) {
      agent_.BeginRemoval(std::move(removal));
    } else if (!saved_.request.automatic) {
      release_.removal->covers_data = true;
    }
    agent_.Settle();
    return true;
  }

  void AddListed(const Contents& contents) {
    for (const ManifestObject& object : contents.objects) {
      composition_.parts.push_back({.ref = object.ref, .keep = object.keep});
    }
    for (const Hook& hook : contents.hooks) {
      composition_.parts.push_back({.ref = hook.object.ref, .source = teardown::Source::kHook});
    }
  }

  void Compose() {
    const Revision* last = core::LastRevision(release_);
    const bool live = last->presence == Presence::kLive;
    Secret record = live ? *cluster_.Last() : agent_.bodies_.at(std::stoul(last->body_id));
    AddListed(ContentsOf(record.chart));
    const Revision* good = release_.LastGood();
    if (good != nullptr && good != last && good->record.install == last->record.install) {
      AddListed(good->record.contents);
    }
    const bool has_removal = release_.removal && (saved_.had_removal || saved_.removing);
    if (live ? record.status == HelmStatus::kUninstalled : has_removal) {
      composition_.uninstalled = release_.changed;
      return;
    }
    const bool wiped =
        record.status == HelmStatus::kUninstalling && record.description != kRunningHooks &&
        (record.description == kRemovingObjects || record.PhaseOf(kWipeJob) == std::string_view("Succeeded"));
    hooks_[kWipeJob] = record.chart[kWipeJob] && !wiped;
    hooks_[kNotifyJob] = record.chart[kNotifyJob];
    const bool runs = std::ranges::any_of(kManifestParts, [&](Part part) {
      return record.chart[part] && part != kKeptClaim && cluster_.objects.at(part).exists();
    });
    if (!release_.HasRecords() && !runs) hooks_.reset();
  }

  void ComposeTracked() {
    for (const ManifestObject& object : release_.tracking->objects) {
      const std::string uid = std::to_string(cluster_.objects.at(PartNamed(object.ref)).uid);
      composition_.parts.push_back({.ref = object.ref, .uid = uid, .keep = object.keep});
    }
  }

  teardown::Plan MakePlan() const {
    teardown::Survey survey{.composition = composition_};
    for (int index = 0; index < kPartCount; ++index) {
      const Part part = static_cast<Part>(index);
      if (!cluster_.objects.at(part).exists()) continue;
      teardown::Found& found = survey.objects[RefOf(part)];
      found.object = cluster_.Read(part);
      if (part == kCrd) found.defines = RefOf(kOrder).group_kind();
    }
    return teardown::PlanTeardown(survey, options_);
  }

  void SetStatus(HelmStatus status, const char* description) {
    if (stopped() || !IsSameVersion()) return;
    const Secret* last = cluster_.Last();
    if (last == nullptr || last->status == HelmStatus::kUninstalled) return;
    Secret changed = *last;
    changed.status = status;
    changed.description = description;
    if (!UpdateRecord(world_, agent_.operation_, changed)) Refuse("cannot update Helm's record");
    agent_.Refresh();
  }

  void CallOff() {
    const TeardownOutcome reason = std::exchange(outcome, {});
    if (made_hook_) DeleteObject(world_, agent_.operation_, kWipeJob);
    if (!IsUninstall(saved_.status)) SetStatus(saved_.status, saved_.description);
    if (!saved_.had_removal) release_.removal.reset();
    agent_.Settle();
    outcome = reason;
  }

  Steps RunHook(Part hook) {
    if (stopped() || !hooks_[hook] || saved_.hooks_done[hook] || !IsSameVersion()) co_return;
    made_hook_ =
        DeleteObject(world_, agent_.operation_, hook) && ApplyObject(world_, agent_.operation_, hook);
    if (!made_hook_) {
      Refuse("cannot create a hook");
      co_return;
    }
    const Object& job = cluster_.objects.at(hook);
    const int uid = job.uid;
    const Time began = cluster_.now;
    teardown::HookSight sight;
    auto result = teardown::HookOutcome::kWaiting;
    while (result == teardown::HookOutcome::kWaiting) {
      co_yield Pause::kWaiting;
      cluster_.now += kLookEvery;
      sight.succeeded = job.uid == uid && job.job == JobState::kSucceeded;
      sight.failed = job.uid == uid && job.job == JobState::kFailed;
      sight.ended = job.uid != uid || cluster_.now - began >= kHookDeadline;
      sight.ran = sight.ran || (job.uid == uid && job.started);
      sight.nodeless = !cluster_.has_nodes;
      sight.obstacle = sight.nodeless ? "no nodes" : "";
      sight.obstructed_for = cluster_.now - began;
      result = teardown::JudgeHook(sight);
    }
    const bool skipped = result == teardown::HookOutcome::kUnrunnable && saved_.request.skip_unrunnable_hooks;
    if (result == teardown::HookOutcome::kSucceeded || skipped) {
      saved_.hooks_done.set(hook);
      if (job.uid == uid) DeleteObject(world_, agent_.operation_, hook);
    } else {
      outcome.blocker = hook;
    }
  }

  Steps RemoveThrough(teardown::Stage last) {
    for (bool again = true; again && !stopped();) {
      const std::size_t abandoned = options_.abandoned.size();
      const teardown::Plan plan = MakePlan();
      again = false;
      for (const teardown::Wave& wave : plan.waves) {
        if (wave.stage > last || again || stopped()) break;
        for (const teardown::Item& item : wave.deletes) co_yield Remove(item);
        again = options_.abandoned.size() != abandoned;
      }
    }
  }

  Steps Remove(const teardown::Item& item) {
    const Part part = PartNamed(item.found.object.ref);
    const Object& object = cluster_.objects.at(part);
    const auto remains = [&] { return !stopped() && std::to_string(object.uid) == item.found.object.uid; };
    const Time began = cluster_.now;
    co_yield Pause::kBrief;
    while (remains()) {
      const bool denied = !object.terminating && !DeleteObject(world_, agent_.operation_, part);
      if (!remains()) break;
      co_yield Pause::kWaiting;
      if (!remains()) break;
      cluster_.now += kLookEvery;
      const bool runs = !denied && cluster_.OperatorRuns();
      const teardown::Patience patience = teardown::JudgeStall(
          {.controller = runs ? teardown::Controller::kRunning : teardown::Controller::kDown,
           .idle = cluster_.now - began,
           .left = deadline_ - cluster_.now,
           .may_abandon = saved_.request.abandon_blocked && !denied,
           .abandoned_before = !options_.abandoned.empty()});
      if (patience == teardown::Patience::kStop) outcome.blocker = part;
      if (patience == teardown::Patience::kAbandon) {
        world_.Count(Seen::kTeardownAbandoned);
        options_.abandoned.insert(item.found.object.uid);
        break;
      }
    }
  }

  Steps Close() {
    if (stopped() || !IsSameVersion()) co_return;
    if (release_.tracking && release_.removal) release_.removal->handed_over = true;
    const std::map<int, Secret> records = cluster_.records;
    for (const auto& entry : records) {
      const Secret* live = cluster_.Find(entry.first);
      const bool changed = live != nullptr && live->version != entry.second.version;
      if (changed || !DeleteRecord(world_, agent_.operation_, entry.first)) {
        Refuse("cannot delete Helm's record");
        co_return;
      }
      co_yield Pause::kBrief;
    }
    agent_.Refresh();
  }

  Agent& agent_;
  World& world_;
  Cluster& cluster_;
  Release& release_;
  Checkpoint& saved_;
  const Time deadline_;
  teardown::Composition composition_{.release = kKey};
  teardown::Options options_;
  Chart hooks_;  // Those to run.
  bool made_hook_ = false;
};

Steps Agent::TearDown() {
  Teardown teardown(*this);
  co_yield teardown.Run();
  checkpoint_.reset();
  world_.referee.TeardownEnded(teardown.outcome);
}

}  // namespace belay::simulation
