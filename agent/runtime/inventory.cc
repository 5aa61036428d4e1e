#include "agent/runtime/inventory.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/core/history.h"

namespace belay::runtime {
namespace {

Releases::Edit Adding(Event event) {
  event.time = Now();
  return [event = std::move(event)](Release&, journal::Change& change) {
    change.events.push_back(event);
    return absl::OkStatus();
  };
}

}  // namespace

Inventory::Inventory(kube::Client client, journal::Journal& journal, telemetry::Metrics& metrics,
                     int kept_revisions)
    : client_(std::move(client)),
      journal_(journal),
      kept_revisions_(kept_revisions),
      releases_(journal, metrics, [this](const ReleaseKey& key) { Announce(key); }),
      rules_(client_) {}

ReleaseSnapshot Inventory::Get(const ReleaseKey& key) const {
  ReleaseSnapshot snapshot{.release = releases_.Get(key), .permits = rules_.PermitsFor(key), .now = Now()};
  snapshot.settings = core::ResolveSettings(*rules_.policies(), *snapshot.release);
  snapshot.desired = engines_.Cached(*snapshot.release);
  return snapshot;
}

ReleaseSnapshot Inventory::GetWithFreshIntent(const ReleaseKey& key) const {
  Desired desired = engines_.Fresh(*releases_.Get(key));
  ReleaseSnapshot snapshot = Get(key);
  snapshot.desired = std::move(desired);
  return snapshot;
}

std::vector<ReleaseSnapshot> Inventory::All() const {
  std::vector<ReleaseSnapshot> snapshots;
  for (const auto& release : releases_.All()) snapshots.push_back(Get(release->key));
  return snapshots;
}

std::shared_ptr<const Claims> Inventory::claims() const {
  const std::scoped_lock lock(claims_mutex_);
  return claims_;
}

absl::Status Inventory::RefreshPolicies() {
  BELAY_ASSIGN_OR_RETURN(const bool changed, rules_.RefreshPolicies());
  if (changed) ClassifyAll();
  return absl::OkStatus();
}

absl::Status Inventory::RefreshPermits(const std::string& ns) {
  BELAY_ASSIGN_OR_RETURN(const std::set<ReleaseKey> changed, rules_.RefreshPermits(ns));
  for (const ReleaseKey& key : changed) Announce(key);
  return absl::OkStatus();
}

void Inventory::SetClaims(Claims claims) {
  const bool same_owners = claims.owners == this->claims()->owners;
  {
    const std::scoped_lock lock(claims_mutex_);
    if (claims == *claims_) return;
    claims_ = std::make_shared<const Claims>(std::move(claims));
  }
  same_owners ? AnnounceAll() : ClassifyAll();
}

absl::StatusOr<helm::Secret> Inventory::ReadCopy(const ReleaseKey& key, const std::string& body_id) const {
  BELAY_ASSIGN_OR_RETURN(const std::string bytes, journal_.ReadBody(key, body_id));
  return helm::Unpack(bytes);
}

absl::Status Inventory::Record(Event event) {
  const ReleaseKey key = event.release;
  return releases_.Decide(key, Adding(std::move(event)));
}

void Inventory::Note(Event event) {
  const ReleaseKey key = event.release;
  releases_.Observe(key, Adding(std::move(event))).IgnoreError();
}

absl::Status Inventory::BeginRemoval(const ReleaseKey& key, Removal removal) {
  removal.began = Now();
  return releases_.Decide(key, [&](Release& release, journal::Change& change) {
    removal.install = core::CurrentInstall(release);
    removal.revision = release.revisions.empty() ? 0 : release.revisions.back().record.revision;
    release.removal = removal;
    release.changed = removal.began;
    change.events.push_back({.time = removal.began,
                             .release = key,
                             .revision = removal.revision,
                             .kind = std::string(event_kind::kRemoval),
                             .who = removal.who,
                             .what = removal.let_go ? "let go" : "removal allowed",
                             .why = removal.authority});
    return absl::OkStatus();
  });
}

absl::Status Inventory::EndRemoval(const ReleaseKey& key, const std::string& why) {
  return releases_.Decide(key, [&](Release& release, journal::Change& change) {
    if (!release.removal) return absl::OkStatus();
    release.removal.reset();
    change.events.push_back({.time = Now(),
                             .release = key,
                             .kind = std::string(event_kind::kRemoval),
                             .who = "belay",
                             .what = "removal called off",
                             .why = why});
    return absl::OkStatus();
  });
}

void Inventory::NoteWriterGone(const ReleaseKey& key, int revision) {
  const auto mark = [&](Release& release, journal::Change&) {
    for (Revision& known : release.revisions) {
      const bool stuck = IsPending(known.record.status) || known.record.status == HelmStatus::kUninstalling;
      if (known.record.revision == revision && known.presence == Presence::kLive && stuck)
        known.writer_gone = true;
    }
    return absl::OkStatus();
  };
  releases_.Observe(key, mark).IgnoreError();
}

void Inventory::NoteUninstallTried(const ReleaseKey& key, const std::string& engine) {
  const auto mark = [&](Release& release, journal::Change&) {
    if (release.binding && release.binding->engine == engine) release.binding->uninstall_tried = true;
    return absl::OkStatus();
  };
  releases_.Observe(key, mark).IgnoreError();
}

Inventory::Subscription Inventory::Subscribe(Listener listener) {
  const std::scoped_lock lock(listeners_mutex_);
  const auto position = listeners_.insert(listeners_.end(), std::move(listener));
  return {this, [position](Inventory* inventory) {
            const std::scoped_lock erasing(inventory->listeners_mutex_);
            inventory->listeners_.erase(position);
          }};
}

void Inventory::Announce(const ReleaseKey& key) const {
  const std::scoped_lock lock(listeners_mutex_);
  for (const Listener& listener : listeners_) listener(key);
}

void Inventory::Classify(Release& release, journal::Change& change) const {
  if (!release.IsKnown()) return;
  const Settings settings = core::ResolveSettings(*rules_.policies(), release);
  core::DropStaleBinding(release);
  const Desired desired = engines_.Cached(release);
  if (auto event = core::Bind(release, desired, Now())) change.events.push_back(*std::move(event));
  if (auto event = core::Classify(release, settings, *claims(), desired, Now())) {
    spdlog::info("{}: level {}, because {}", ToString(release.key), event->what, event->why);
    change.events.push_back(*std::move(event));
  }
}

void Inventory::ClassifyAll() {
  const auto classify = [this](Release& release, journal::Change& change) {
    Classify(release, change);
    return absl::OkStatus();
  };
  for (const auto& release : releases_.All()) releases_.Observe(release->key, classify).IgnoreError();
  AnnounceAll();
}

}  // namespace belay::runtime
