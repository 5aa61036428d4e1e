#include "agent/runtime/inventory.h"

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {

using core::ClusterState;

Inventory::Inventory(Environment& environment, int kept_revisions)
    : environment_(environment),
      cluster_(std::make_shared<ClusterState>(
          ClusterState{.policies = std::make_shared<std::vector<Policy>>(WithDefaultPolicy({})),
                       .kept_revisions = kept_revisions})) {}

Inventory::~Inventory() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  // All, before any is destroyed: a task of one starts those of others.
  for (TaskGroup* tasks :
       {&work_, &policy_calls_, &sightings_, &background_reads_, &urgent_reads_, &commits_, &timers_})
    tasks->Stop();
}

absl::Status Inventory::Load() {
  BELAY_ASSIGN_OR_RETURN(std::vector<Release> stored, environment_.LoadReleases());
  const MutexLock lock(mutex_);
  for (Release& release : stored) {
    const ReleaseKey key = release.key;
    core::ReleaseState& state = MailboxOf(key).state;
    state.stored = true;
    views_[key].release = state.release = std::make_shared<const Release>(std::move(release));
  }
  all_known_.reset();
  return absl::OkStatus();
}

std::shared_ptr<const ClusterState> Inventory::cluster() const {
  const MutexLock lock(mutex_);
  return cluster_;
}

ReleaseSnapshot Inventory::Get(const ReleaseKey& key) const {
  View view = ViewOf(key);
  ReleaseSnapshot snapshot =
      core::SnapshotOf(view.release, *cluster(), engines_.Cached(*view.release), Now());
  snapshot.refused_users = std::move(view.refused_users);
  snapshot.refused_hooks = std::move(view.refused_hooks);
  return snapshot;
}

Inventory::View Inventory::ViewOf(const ReleaseKey& key) const {
  const MutexLock lock(mutex_);
  const auto found = views_.find(key);
  return found == views_.end() ? View{std::make_shared<const Release>(Release{.key = key})} : found->second;
}

std::vector<ReleaseSnapshot> Inventory::All() const {
  return Transformed(*AllKnown(), [this](const auto& release) { return Get(release->key); });
}

std::shared_ptr<const Inventory::Releases> Inventory::AllKnown() const {
  const MutexLock lock(mutex_);
  if (all_known_) return all_known_;
  auto releases = std::make_shared<Releases>();
  for (const auto& [key, view] : views_) releases->push_back(view.release);
  return all_known_ = std::move(releases);
}

Clock::duration Inventory::lag() const {
  const MutexLock lock(mutex_);
  return behind_since_.empty() ? Clock::duration()
                               : Clock::now() - std::ranges::min(std::views::values(behind_since_));
}

std::vector<const Tracker*> Inventory::trackers() const {
  return Filtered(Transformed(sources_, &Source::tracker), std::identity());
}

const Tracker* Inventory::TrackerOf(const Release& release) const {
  if (!release.tracking) return nullptr;
  const auto* source = FindIf(sources_, [&](const auto& each) { return each->Has(release); });
  return source == nullptr ? nullptr : (*source)->tracker();
}

void Inventory::PostToAll(const core::Input& input) {
  for (const auto all = AllKnown(); const auto& release : *all) Post(release->key, input);
}

bool Inventory::ChangeCluster(absl::FunctionRef<bool(ClusterState&)> change) {
  const MutexLock lock(mutex_);
  auto changed = std::make_shared<ClusterState>(*cluster_);
  if (!change(*changed)) return false;
  cluster_ = std::move(changed);
  return true;
}

// A mailbox takes up the cluster's state before any input, so each needs only a nudge.
void Inventory::TellAll() {
  PostToAll(core::input::TimerFired{});
  AnnounceAll();
}

void Inventory::SetLiveData(LiveData live) {
  if (live == *live_data()) return;
  auto shared = std::make_shared<const LiveData>(std::move(live));
  ChangeCluster([&](ClusterState& cluster) { return std::exchange(cluster.live, shared) != shared; });
  TellAll();
}

void Inventory::SetRole(Role role) {
  if (ChangeCluster([&](ClusterState& cluster) { return std::exchange(cluster.role, role) != role; }))
    TellAll();
}

void Inventory::SetEnforcing(bool enforcing) {
  if (ChangeCluster(
          [&](ClusterState& cluster) { return std::exchange(cluster.enforcing, enforcing) != enforcing; }))
    TellAll();
}

void Inventory::SetProtectsSelf(bool protects) {
  if (ChangeCluster(
          [&](ClusterState& cluster) { return std::exchange(cluster.protects_self, protects) != protects; }))
    TellAll();
}

void Inventory::SetHasTrash(bool has) {
  ChangeCluster([&](ClusterState& cluster) { return std::exchange(cluster.has_trash, has) != has; });
}

Inventory::Subscription Inventory::Subscribe(Listener listener) {
  const MutexLock lock(listeners_mutex_);
  const auto position = listeners_.insert(listeners_.end(), std::move(listener));
  return {this, [position](Inventory* inventory) {
            const MutexLock erasing(inventory->listeners_mutex_);
            inventory->listeners_.erase(position);
          }};
}

void Inventory::Announce(const ReleaseKey& key) const {
  const MutexLock lock(listeners_mutex_);
  for (const Listener& listener : listeners_) listener(key);
}

Inventory::Subscription Inventory::SetPolicyControl(PolicyControl control) {
  policy_control_.Set(std::move(control));
  return {this, [](Inventory* inventory) { inventory->policy_calls_.Stop(); }};
}

Inventory::Subscription Inventory::SetPerformer(Performer performer) {
  performer_.Set(std::move(performer));
  return {this, [](Inventory* inventory) { inventory->work_.Stop(); }};
}

absl::Status Inventory::Ask(const ReleaseKey& key, absl::FunctionRef<core::Input(core::Id)> request) {
  const core::Id id = ++last_id_;
  {
    const MutexLock lock(mutex_);
    replies_[id];
  }
  Post(key, request(id));
  const MutexLock lock(mutex_);
  changed_.Wait(mutex_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return stopping_ || replies_[id]; });
  return replies_.extract(id).mapped().value_or(absl::CancelledError("belay is stopping"));
}

absl::Status Inventory::Refresh(const ReleaseKey& key) {
  if (!IsReleaseName(key.name) || !IsReleaseName(key.ns)) return absl::OkStatus();
  return Ask(key, [](core::Id id) { return core::input::Refresh{id}; });
}

void Inventory::CheckObjects(const ReleaseKey& key) {
  Ask(key, [](core::Id id) { return core::input::CheckObjects{id}; }).IgnoreError();
}

absl::Status Inventory::SettlePermits(const ReleaseKey& key) {
  return Ask(key, [](core::Id id) { return core::input::SettlePermits{id}; });
}

absl::Status Inventory::Decide(const ReleaseKey& key, core::Decision decision) {
  return Ask(key, [&](core::Id id) { return core::input::Decide{id, std::move(decision)}; });
}

void Inventory::Note(Event event) {
  const ReleaseKey key = event.release;
  Post(key, core::input::Note{std::move(event)});
  Flush(key);
}

void Inventory::ChangeTrash(const ReleaseKey& key, core::TrashChange change, std::vector<Body> bodies) {
  Post(key, core::input::TrashChanged{std::move(change), std::move(bodies)});
  Flush(key);
}

ReleaseSnapshot Inventory::GetWithFreshIntent(const ReleaseKey& key) const {
  Desired desired = engines_.Fresh(*Known(key));
  ReleaseSnapshot snapshot = Get(key);
  snapshot.desired = std::move(desired);
  return snapshot;
}

absl::Status Inventory::RefreshNamespace(const std::string& ns) {
  BELAY_RETURN_IF_ERROR(RefreshRules(ns));
  engines_.Load();
  for (const auto& source : sources_) {
    BELAY_RETURN_IF_ERROR(source->Scan(*this, ns));
    AwaitCurrent({});
  }
  const MutexLock lock(mutex_);
  return std::exchange(read_failure_, absl::OkStatus());
}

bool Inventory::AwaitCurrent(const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  return changed_.Wait(
      mutex_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return behind_since_.empty(); },
      Clock::time_point::max(), stop);
}

absl::StatusOr<helm::Secret> Inventory::ReadCopy(const ReleaseKey& key, const std::string& body_id) const {
  BELAY_ASSIGN_OR_RETURN(const std::string bytes, environment_.ReadBody(key, body_id));
  return helm::Unpack(bytes);
}

// It takes its turn among the commits, and voids those that were made ready before it.
absl::StatusOr<journal::ImportReport> Inventory::Import(journal::Journal& journal, std::istream& input) {
  absl::StatusOr<journal::ImportReport> report;
  bool ended = false;
  const MutexLock lock(mutex_);
  if (!unsaved_.empty()) return Unavailable("the journal cannot be written");
  commits_.Post([&] {
    report = journal.Import(input);
    for (const ReleaseKey& key : report.ok() ? report->touched : std::vector<ReleaseKey>()) {
      if (auto release = journal.LoadRelease(key); release.ok())
        Post(key, core::input::Imported{*std::move(release), ++imports_[key]});
    }
    const MutexLock done(mutex_);
    ended = true;
    changed_.NotifyAll();
  });
  changed_.Wait(mutex_, [&] { return ended; });
  return report;
}

}  // namespace belay::runtime
