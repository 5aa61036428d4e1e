// Journals permits and binds them, and takes up the removals that nobody announced.
#include <fmt/chrono.h>

#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

constexpr Seconds kLookForLapse{31};

// When an uninstall that belay did not see begin was last at work, as far as the cluster shows.
std::optional<Time> UnseenUninstall(const ReleaseSnapshot& snapshot, std::optional<Time> record_modified) {
  const Release& release = *snapshot.release;
  const Revision* newest = release.Newest();
  if (release.removal || release.revisions.empty()) return std::nullopt;
  if (!release.HasRecords()) return release.changed;
  // A later revision, even one that is lost by now, shows that the uninstall was given up.
  if (newest != &release.revisions.back() || !IsUninstall(newest->record.status)) return std::nullopt;
  return record_modified.value_or(snapshot.now);
}

// The permit under which that uninstall ran.
std::optional<Authority> UnseenPermit(ReleaseSnapshot snapshot, std::optional<Time> record_modified) {
  const std::optional<Time> when = UnseenUninstall(snapshot, record_modified);
  if (!when) return std::nullopt;
  snapshot.now = *when;
  const Permit* permit = ReleasePermit(snapshot);
  // A permit made after the records went is for what they left, and says nothing of their loss.
  if (permit == nullptr || permit->created > *when) return std::nullopt;
  return Authority{Authority::Kind::kPermit, permit->name};
}

bool IsNewlySpent(const Permit& permit, const Release& release) {
  return !permit.spent && release.removal &&
         release.removal->authority == Authority{Authority::Kind::kPermit, permit.name};
}

bool HasLapsed(const ReleaseSnapshot& snapshot) {
  return snapshot.release->removal && !RemovalHolds(snapshot);
}

bool NeedsUpkeep(const ReleaseSnapshot& snapshot) {
  return HasLapsed(snapshot) || UnseenEngineRemoval(snapshot) ||
         std::ranges::any_of(snapshot.permits, [&](const Permit& permit) {
           return !permit.journaled || IsNewlySpent(permit, *snapshot.release) ||
                  (!permit.spent && UnseenUninstall(snapshot, {}));
         });
}

void Acknowledge(Transition& t, ReleaseSnapshot snapshot, const Permit& permit) {
  const Id task = t.state.upkeep.task;
  auto names = Transformed(permit.objects, [](const auto& each) { return each.kind + "/" + each.name; });
  if (names.empty()) names = {"the release"};
  t.Decide(task, Event{.release = permit.release,
                       .kind = event_kind::kPermit,
                       .who = permit.requested_by,
                       .what = fmt::format("permit {} covers {} until {:%FT%TZ}", permit.name,
                                           fmt::join(names, ", "),
                                           fmt::gmtime(permit.expires.time_since_epoch().count())),
                       .why = permit.reason});
  // A permit that is older than the release, or than any release of that name, binds to none.
  snapshot.now = permit.created;
  t.state.acknowledgement = {task, permit,
                             IsValid(permit, snapshot) ? CurrentInstall(*snapshot.release) : "none"};
}

// Starts the first thing that is due, and returns whether there was one.
bool StartUpkeep(Transition& t, const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Id task = t.state.upkeep.task = t.NewId();
  const auto permit = [&](auto is_due) { return FindIf(snapshot.permits, is_due); };
  if (HasLapsed(snapshot)) {
    t.Decide(task,
             decision::EndRemoval{IsUninstall(release.Status()) ? "it took too long" : "it never began"});
  } else if (const Permit* fresh = permit([](const Permit& each) { return !each.journaled; })) {
    Acknowledge(t, snapshot, *fresh);
  } else if (auto permitted = UnseenPermit(snapshot, t.state.record_modified)) {
    t.Decide(task, decision::Authorize{VersionOf(release), std::move(permitted)});
  } else if (const Permit* spent = permit([&](const Permit& each) { return IsNewlySpent(each, release); })) {
    t.effects.emplace_back(effect::UpdatePermit{task, *spent, std::nullopt, release.removal->began, true});
  } else if (auto meant = UnseenEngineRemoval(snapshot)) {
    const std::string who = meant->kind == Authority::Kind::kEngineLeft ? snapshot.desired.engine : "";
    t.Decide(task, decision::Authorize{VersionOf(release), std::move(meant), who});
  } else {
    return false;
  }
  return true;
}

void EndUpkeep(Transition& t, const absl::Status& status) {
  Routine& upkeep = t.state.upkeep;
  upkeep.stage = Routine::Stage::kIdle;
  upkeep.due |= !status.ok();
  if (status.ok()) {
    upkeep.retry = {};
  } else {
    t.BackOff(upkeep.retry);
  }
  for (const Id id : std::exchange(t.state.awaiting_upkeep, {}))
    t.effects.emplace_back(effect::Reply{id, status});
}

}  // namespace

void AdvanceUpkeep(Transition& t) {
  ReleaseState& state = t.state;
  Routine& upkeep = state.upkeep;
  if (state.cluster->role == ClusterState::Role::kCommandLine) return;
  if (upkeep.stage == Routine::Stage::kReading && t.HasEnded(upkeep.awaited)) {
    // Only an engine's word on a release with no records needs the engine.
    if (!t.release().HasRecords() && !t.release().removal && !t.AwaitFresh(upkeep.awaited)) return;
    const absl::Status read = t.OwnReadStatus();
    upkeep.due = false;
    upkeep.stage = Routine::Stage::kActing;
    if (!read.ok() || !StartUpkeep(t, t.Snapshot(upkeep.awaited))) EndUpkeep(t, read);
  }
  if (upkeep.stage != Routine::Stage::kIdle || upkeep.retry.timer != 0) return;
  if (std::exchange(upkeep.due, false)) {
    if (NeedsUpkeep(t.Snapshot())) {
      // A permit must bind to what is installed now, which the watch may not have brought yet.
      upkeep.awaited = t.WantRelease();
      upkeep.stage = Routine::Stage::kReading;
      return;
    }
    EndUpkeep(t, absl::OkStatus());
  }
  const Release& release = t.release();
  if (state.lapse_timer != 0 || !release.removal || release.Newest() == nullptr) return;
  const bool cleans_up = release.removal->authority.kind == Authority::Kind::kFailedInstall &&
                         release.Status() == HelmStatus::kUninstalling;
  if (cleans_up || !IsUninstall(release.Status())) state.lapse_timer = t.SetTimer(kLookForLapse);
}

void OnUpkeepDone(Transition& t, const absl::Status& status) {
  std::optional<effect::UpdatePermit> update = std::exchange(t.state.acknowledgement, std::nullopt);
  if (!status.ok()) return EndUpkeep(t, status);
  if (update) {
    t.effects.emplace_back(*std::move(update));
    return;
  }
  t.state.upkeep.stage = Routine::Stage::kIdle;
  t.state.upkeep.due = true;
}

}  // namespace belay::core
