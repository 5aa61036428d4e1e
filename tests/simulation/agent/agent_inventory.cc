// Follows agent/runtime, and the reconciler of agent/admission.
#include <algorithm>

#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/core/history.h"
#include "agent/core/tracked.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

using core::HasSecret;

constexpr int kKeptRevisions = 3;

}  // namespace

void Agent::Start() {
  world_.Say("the agent starts");
  up_ = true;
  Watch(true);
  if (!checkpoint_) return;
  world_.referee.TeardownResumed();
  Begin(Role::kTeardown, TearDown());
}

void Agent::Crash() {
  world_.Say("the agent crashes");
  world_.Count(Seen::kAgentCrashed);
  world_.referee.Interfered();
  up_ = false;
  operation_.Kill();
  attempts_ = {};
}

void Agent::LoseJournal() {
  world_.Say("the journal is lost");
  world_.Count(Seen::kJournalLost);
  world_.referee.JournalLost();
  *release_ = {.key = kKey};
  checkpoint_.reset();
}

void Agent::RecordChanged(int revision) {
  if (up_) unseen_.push_back(revision);
}

void Agent::Watch(bool everything) {
  world_.Say("the watches bring {}", everything ? "everything" : "something");
  if (everything || world_.random.OneIn(2)) cached_ = world_.engine.Says(world_);
  if (everything) {
    Refresh();
    RefreshTracked();
    Classify();
  } else if (!unseen_.empty()) {
    Fetch({unseen_.front()});
    unseen_.pop_front();
  } else {
    permits_ = world_.cluster.permits;
    Classify();
  }
  Upkeep();
  Settle();
  if (everything) world_.referee.AgentCaughtUp();
}

void Agent::Settle() {
  const ReleaseSnapshot snapshot = Remembered();
  const bool known = release_->IsKnown() || !permits_.empty();
  static const auto kClaims = std::make_shared<const Claims>();
  static const auto kCatalog = std::make_shared<const Catalog>();
  world_.admission_policy =
      *core::GuardPlanner().Plan({&snapshot, known ? 1U : 0U}, kClaims, kCatalog, snapshot.now).parameter;
  world_.referee.PolicyWritten();
}

Desired Agent::Ask(const Desired& says) const {
  // Only Fleet marks its records. The others' adapters know a release by their objects, or by the binding.
  const EngineKind kind = world_.engine.kind;
  if (kind == EngineKind::kArgoCd) return release_->tracking ? says : Desired();
  const bool marks = kind == EngineKind::kOldFleet || kind == EngineKind::kFleet;
  return marks || release_->binding || says.intent != Intent::kUnwanted ? says : Desired();
}

ReleaseSnapshot Agent::Remembered() const {
  return {release_, settings_, permits_, Ask(cached_), world_.cluster.now};
}

ReleaseSnapshot Agent::WithFreshIntent() const {
  return {release_, settings_, permits_, Ask(world_.engine.Says(world_)), world_.cluster.now};
}

bool Agent::Knows(const Secret& secret) const {
  const std::string version = std::to_string(secret.version);
  return std::ranges::any_of(release_->revisions, [&](const Revision& revision) {
    return HasSecret(revision) && revision.record.resource_version == version;
  });
}

void Agent::Refresh() {
  const Cluster& cluster = world_.cluster;
  permits_ = cluster.permits;
  if (cluster.tracked) return;
  std::set<int> outdated;
  for (const auto& [revision, secret] : cluster.records) {
    if (!Knows(secret)) outdated.insert(revision);
  }
  for (const Revision& revision : release_->revisions) {
    const int number = revision.record.revision;
    if (HasSecret(revision) && !cluster.records.contains(number)) outdated.insert(number);
  }
  unseen_.clear();
  Fetch(outdated);
}

void Agent::Fetch(const std::set<int>& revisions) {
  if (revisions.empty()) return;
  std::vector<core::Reading> readings;
  readings.reserve(revisions.size());
  for (const int revision : revisions) {
    core::Reading& reading = readings.emplace_back(core::Reading{.revision = revision});
    const Secret* secret = world_.cluster.Find(revision);
    if (secret == nullptr) continue;
    reading.uid = std::to_string(secret->uid);
    reading.resource_version = std::to_string(secret->version);
    if (secret->corrupt) {
      reading.fault = "not gzip";
    } else {
      reading.record = Decode(*secret);
      reading.body_id = std::to_string(bodies_.size());
      bodies_.push_back(*secret);
    }
  }
  core::Observe(*release_, std::move(readings), world_.cluster.now);
  Classify();
  core::Trim(*release_, kKeptRevisions);

  std::set<int> trimmed;
  for (const Revision* current : {release_->Newest(), release_->Deployed()}) {
    if (current != nullptr && current->record.contents.objects.empty())
      trimmed.insert(current->record.revision);
  }
  std::erase_if(trimmed, [&](int revision) { return revisions.contains(revision); });
  Fetch(trimmed);
}

void Agent::RefreshTracked() {
  const Cluster& cluster = world_.cluster;
  const Application& application = cluster.application;
  if (!cluster.tracked || !world_.engine.readable || (application.uid == 0 && !release_->tracking)) return;
  std::optional<Observation> seen;
  if (application.uid != 0) {
    seen.emplace().tracking = {.source = {{"argoproj.io", "Application", "argocd", "shop"}, "v1alpha1"},
                               .install = std::to_string(application.uid),
                               .created = application.created,
                               .present = true,
                               .trusted = true,
                               .id = "shop",
                               .objects = ContentsOf(application.chart).objects};
    if (application.syncs > 0 && world_.engine.applied) {
      const int next = release_->revisions.empty() ? 1 : release_->revisions.back().record.revision + 1;
      seen->synced = Decode({.revision = next,
                             .status = HelmStatus::kDeployed,
                             .chart = application.chart,
                             .install = application.uid,
                             .version = application.syncs});
      seen->healthy = true;
    }
  }
  core::FoldTracked(*release_, std::move(seen), "sync", cluster.now);
  Classify();
  core::Trim(*release_, kKeptRevisions);
}

void Agent::Classify() {
  if (!release_->IsKnown()) return;
  const std::optional<Policy>& policy = world_.cluster.policy;
  if (policy) settings_ = core::ResolveSettings({&*policy, 1}, *release_);
  core::DropStaleBinding(*release_);
  const Desired desired = Ask(cached_);
  core::Bind(*release_, desired, world_.cluster.now);
  if (const auto change = core::Classify(*release_, settings_, {}, desired, world_.cluster.now)) {
    world_.Say("    level {}", change->what);
  }
}

void Agent::Upkeep() {
  SettlePermits();
  if (core::UnseenEngineRemoval(Remembered())) {
    if (auto removal = core::UnseenEngineRemoval(WithFreshIntent())) BeginRemoval(*std::move(removal));
  }
  const Revision* newest = release_->Newest();
  if (release_->level == Level::kObserved || release_->tracking || newest == nullptr ||
      IsPending(newest->record.status) || IsUninstall(newest->record.status)) {
    return;
  }
  release_->sightings.clear();
  for (ObjectRef& ref : core::ObjectsToSight(*release_)) {
    const Object& object = world_.cluster.objects.at(PartNamed(ref));
    if (object.exists()) release_->sightings.push_back({std::move(ref), std::to_string(object.uid)});
  }
}

void Agent::SettlePermits() {
  if (release_->removal && !core::RemovalHolds(Remembered())) {
    Refresh();
    if (!core::RemovalHolds(Remembered())) release_->removal.reset();
  }
  if (permits_.empty()) return;
  if (!std::ranges::all_of(permits_, &Permit::journaled)) Refresh();

  // An uninstall may have begun under a permit while the agent was down.
  const Revision* newest = release_->Newest();
  const Secret* secret = newest == nullptr ? nullptr : world_.cluster.Find(newest->record.revision);
  const bool uninstalling =
      secret != nullptr && newest == &release_->revisions.back() && IsUninstall(newest->record.status);
  if (!release_->removal && !release_->revisions.empty() && (!release_->HasRecords() || uninstalling)) {
    ReleaseSnapshot then = Remembered();
    then.now = release_->HasRecords() ? secret->modified : release_->changed;
    if (const Permit* permit = core::ReleasePermit(then); permit != nullptr && permit->created <= then.now) {
      BeginRemoval({.authority = "permit " + permit->name, .covers_data = true});
    }
  }

  for (std::size_t i = 0; i < permits_.size(); ++i) {
    Permit& permit = world_.cluster.permits.at(i);
    if (!std::exchange(permit.journaled, true)) {
      ReleaseSnapshot at_creation = Remembered();
      at_creation.now = permit.created;
      permit.install = core::IsValid(permit, at_creation) ? core::CurrentInstall(*release_) : "none";
    }
    permit.spent =
        permit.spent || (release_->removal && release_->removal->authority == "permit " + permit.name);
    permits_[i] = permit;
  }
}

void Agent::BeginRemoval(Removal removal) {
  world_.Say("    removal allowed: {}", removal.authority);
  removal.began = release_->changed = world_.cluster.now;
  removal.install = core::CurrentInstall(*release_);
  removal.revision = release_->revisions.empty() ? 0 : release_->revisions.back().record.revision;
  release_->removal = std::move(removal);
}

}  // namespace belay::simulation
