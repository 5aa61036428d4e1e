#include "agent/trash/controller.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/classify.h"
#include "agent/core/consent.h"
#include "agent/runtime/resources.h"
#include "agent/trash/volume_marks.h"

namespace belay::trash {
namespace {

using namespace std::chrono_literals;

// The API server takes up a new policy within a second or so.
constexpr int kQuickProbes = 50;
// An uninstall of belay that has not ended it by then has been given up.
constexpr Seconds kTimeToLeave = 60s;
// The namespace controller waits this long before it deletes the agent's Pod.
constexpr Seconds kTimeInNamespace = 5s;
// Of a request's time, for the last takeovers and the hold's removal.
constexpr Seconds kTimeAfterUnmarking = 2s;

bool IsSystemNamespace(const ObjectRef& ref) { return IsNamespace(ref) && ref.name == kSystemNamespace; }

}  // namespace

Controller::Controller(kube::Client client, runtime::Inventory& inventory, kube::DiscoveryCache& discovery,
                       Options options)
    : client_(std::move(client)),
      inventory_(inventory),
      options_(options),
      jobs_([this](Job job) { return Do(job); }) {
  if (enabled()) {
    volumes_.Set(std::make_shared<VolumeReconciler>(client_, inventory_, deletions_, restores_));
    copier_.emplace(client_, inventory_, discovery, restores_);
    for (const kube::Target& target : {kHoldPolicy, kHoldBinding}) {
      watchers_.emplace_back(client_, target, kube::ListOptions{.metadata_only = true},
                             kube::OnObject([this](const json*) { jobs_.Add(Job::kHold); }));
    }
  }
  subscription_ = inventory_.Subscribe([this](const ReleaseKey& key) {
    if (const auto reconciler = volumes()) reconciler->Wake();
    if (copier_) copier_->Notice(key);
    if (options_.protect_self) jobs_.Add(Job::kSelf, 20ms);
  });
  ProtectSelf();
  jobs_.Add(Job::kHold);
}

bool Controller::Do(Job job) {
  if (job == Job::kSelf) {
    ProtectSelf();
    return true;
  }
  if (job == Job::kNamespace) {
    if (IsLeaving()) Leave(Clock::now() + kTimeInNamespace);
    return true;
  }
  if (job == Job::kResume) {
    leaving_ = IsLeaving();
    jobs_.Add(leaving_ ? Job::kResume : Job::kHold, leaving_ ? kTimeToLeave : Seconds());
    return true;
  }
  const absl::Status status = KeepHold();
  const absl::Status before = hold_.Get();
  hold_.Set(status);
  inventory_.SetHasTrash(enabled() && status.ok() && !leaving_);
  probes_ = status.ok() ? 0 : probes_ + 1;
  if (absl::IsFailedPrecondition(status) && probes_ < kQuickProbes) {
    jobs_.Add(Job::kHold, 50ms);
    return true;
  }
  if (!status.ok() && !absl::IsCancelled(status) && (status != before || probes_ == kQuickProbes))
    spdlog::warn("trash: {}", Message(status));
  return status.ok();
}

absl::Status Controller::KeepHold() {
  const auto turn = hold_turns_.Take();
  if (leaving_) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const HoldScope stored, ReadHold(client_));
  if (!enabled() && stored == HoldScope::kNone) return absl::OkStatus();
  if (!volumes())
    volumes_.Set(std::make_shared<VolumeReconciler>(client_, inventory_, deletions_, restores_));
  if (!volumes()->listed() && stored > options_.scope)
    return FailedPrecondition("the cluster's volumes cannot be listed");
  if (!enabled()) return WindUp(Clock::time_point::max());
  // What a wider hold has kept must be safe before it narrows.
  if (stored > options_.scope) {
    volumes()->SetScope(stored);
    BELAY_RETURN_IF_ERROR(volumes()->TakeOverHeld(Clock::time_point::min()).status());
  }
  BELAY_RETURN_IF_ERROR(WithContext(WriteHold(client_, options_.scope), "cannot write the hold"));
  volumes()->SetScope(options_.scope);
  BELAY_ASSIGN_OR_RETURN(const bool refused, ProbeHold(client_));
  return refused ? absl::OkStatus() : FailedPrecondition("the hold is not in force");
}

absl::Status Controller::WindUp(Clock::time_point deadline) {
  const std::shared_ptr<VolumeReconciler> reconciler = volumes();
  BELAY_ASSIGN_OR_RETURN(const HoldScope stored, ReadHold(client_));
  if (!reconciler || stored == HoldScope::kNone) return absl::OkStatus();
  if (stored == HoldScope::kUnjudged) {
    reconciler->SetScope(stored);
    BELAY_RETURN_IF_ERROR(reconciler->TakeOverHeld(Clock::time_point::min()).status());
    BELAY_RETURN_IF_ERROR(WriteHold(client_, HoldScope::kMarked));
  }
  reconciler->SetScope(HoldScope::kNone);
  BELAY_ASSIGN_OR_RETURN(const bool needed, reconciler->TakeOverHeld(deadline - kTimeAfterUnmarking));
  if (needed) return Unavailable("the hold stays, since it alone keeps some volumes; see: belay trash -A");
  spdlog::info("trash: removing the hold. What is in the trash stays");
  return WriteHold(client_, HoldScope::kNone);
}

void Controller::Leave(Clock::time_point deadline) {
  const auto turn = hold_turns_.Take();
  leaving_ = true;
  if (const absl::Status status = WindUp(deadline); !status.ok() && !absl::IsCancelled(status))
    spdlog::warn("trash: {}", Message(status));
  jobs_.Add(Job::kResume, kTimeToLeave);
}

bool Controller::IsLeaving() const {
  const json ns = client_.GetMetadata(runtime::Namespaces().Named(kSystemNamespace)).value_or(json());
  return !Text(ns, "/metadata/deletionTimestamp").empty();
}

void Controller::ProtectSelf() {
  if (!options_.protect_self) return;
  const std::shared_ptr<VolumeReconciler> reconciler = volumes();
  const auto needs_belay = [&](const std::shared_ptr<const Release>& release) {
    const auto is_live_claim = [](const DataObject& data) {
      return IsClaim(data.ref) && data.existence == Existence::kLive;
    };
    const bool guarded = release->level == Level::kProtected && release->key.ns != kSystemNamespace &&
                         (release->IsInstalled() || std::ranges::any_of(release->ledger.data, is_live_claim));
    return guarded || !std::ranges::all_of(release->trash.volumes, &TrashedVolume::retained);
  };
  // Before the entries are read, so that a volume on its way into the trash counts as one or the other.
  const auto is_arriving = [](const Volume& volume, bool lost) {
    return lost && volume.label == TrashLabel::kMarked && !volume.retained();
  };
  const bool unsure =
      enabled() && (!reconciler || !reconciler->listed() || reconciler->CountIf(is_arriving) > 0);
  const bool needed = std::ranges::any_of(*inventory_.AllKnown(), needs_belay);
  inventory_.SetProtectsSelf(unsure || needed);
  if (unsure && !needed) jobs_.Add(Job::kSelf, 250ms);
}

absl::Status Controller::InForce() const {
  if (!enabled()) return FailedPrecondition("the trash is off");
  if (leaving_) return absl::CancelledError("belay is being uninstalled");
  BELAY_RETURN_IF_ERROR(hold_.Get());
  return volumes()->listed() ? absl::OkStatus() : Unavailable("the cluster's volumes have yet to be listed");
}

std::vector<core::TrashItem> Controller::AllItems() const {
  const std::shared_ptr<VolumeReconciler> reconciler = volumes();
  return reconciler && reconciler->listed() ? reconciler->AllItems() : std::vector<core::TrashItem>();
}

telemetry::TrashSamples Controller::Sample() const {
  telemetry::TrashSamples samples{.enabled = enabled(), .hold_in_force = InForce().ok()};
  const Time now = Now();
  for (const core::TrashItem& item : AllItems()) {
    samples.stuck += item.IsStuck(now) ? 1 : 0;
    if (!item.volume) continue;
    ++samples.volumes[item.entry.permitted];
    samples.bytes[item.entry.permitted] += BytesOf(item.entry.size);
    if (item.entry.permitted) continue;
    samples.last_entered = std::max(samples.last_entered, item.entry.time);
    const bool sooner = samples.next_expiry == Time() || item.Until(now) < samples.next_expiry;
    if (item.ExpiryAt(now) <= core::Expiry::kDue && sooner) samples.next_expiry = item.Until(now);
  }
  if (const std::shared_ptr<VolumeReconciler> reconciler = volumes()) {
    using enum TrashLabel;
    samples.stuck +=
        reconciler->CountIf([](const Volume& volume, bool lost) { return lost && volume.label == kFreed; });
    samples.held = reconciler->CountIf([&](const Volume& volume, bool lost) {
      const bool unjudged = volume.label == kNone && options_.scope == HoldScope::kUnjudged;
      return lost && volume.needs_hold() && (volume.label == kMarked || volume.label == kTrashed || unjudged);
    });
  }
  return samples;
}

absl::Status Controller::Settle(const ReleaseKey& key, const CopyScope& scope) {
  if (!enabled() || leaving_) return absl::OkStatus();
  absl::Status status = volumes()->Settle(key);
  status.Update(copier_->Copy(key, scope));
  return status;
}

std::shared_ptr<void> Controller::BeginRestore(const ReleaseKey& key) {
  restores_.Add(key);
  return {this, [key](Controller* controller) {
            controller->restores_.Remove(key);
            controller->volumes()->Wake();
            controller->copier_->Notice(key);
          }};
}

void Controller::Log(const admission::Deletion& deletion) {
  DeletionLog::Entry entry{{deletion.object.ref, deletion.object.uid}, deletion.user};
  // They may go with their namespace before the volumes do.
  for (const auto permits = inventory_.permits(); const ReleaseKey& key : std::views::keys(*permits)) {
    if (core::DataConsent(inventory_.Get(key), deletion.object)) entry.permitted.insert(key);
  }
  deletions_.Add(std::move(entry));
}

// The releases whose marks or copies may be behind, and are about to be needed.
std::map<ReleaseKey, CopyScope> Controller::AffectedBy(const admission::Deletion& deletion) const {
  std::map<ReleaseKey, CopyScope> affected;
  const LiveObject& object = deletion.object;
  const ObjectRef& ref = object.ref;
  if (deletion.uninstalls) {
    if (HasObjectsToCopy(inventory_.Get(*deletion.uninstalls)))
      affected[*deletion.uninstalls].everything = true;
    return affected;
  }
  if (!IsDataKind(ref)) {
    const auto release = object.mark ? inventory_.MarkedBy(*object.mark) : nullptr;
    if (release && !release->removal && release->FindData(ref) != nullptr)
      affected[release->key].object = ref;
    return affected;
  }
  for (const auto all = inventory_.AllKnown(); const auto& release : *all) {
    const ReleaseKey& key = release->key;
    if (release->level != Level::kProtected) continue;
    const DataObject* data = release->FindData(ref);
    if (IsNamespace(ref) && NamespacesToCopy(*release).contains(ref.name) &&
        HasObjectsToCopy(inventory_.Get(key))) {
      affected[key].everything = true;
    } else if (data != nullptr && data->uid == object.uid && IsCrd(ref)) {
      affected[key].object = ref;
    } else if (data != nullptr && data->uid == object.uid && !data->volume.empty()) {
      const std::shared_ptr<const Volume> volume = volumes()->Find(data->volume);
      const bool marked = volume && volume->label == TrashLabel::kMarked;
      const bool copied = FindBy(release->trash.copies, &Copy::uid, object.uid) != nullptr;
      if (!marked || !copied || (!release->removal && copier_->IsBehind(key))) affected[key];
    }
  }
  return affected;
}

void Controller::BeforeDeletion(const admission::Deletion& deletion, runtime::Done done) {
  const ObjectRef& ref = deletion.object.ref;
  const bool ends_belay = deletion.uninstalls ? core::IsOwnRelease(*inventory_.Known(*deletion.uninstalls))
                                              : IsSystemNamespace(ref);
  const bool may_take_claims =
      IsClaim(ref) || IsNamespace(ref) || IsStatefulSet(ref) || ref.group.find('.') != std::string::npos;
  if (enabled() && may_take_claims && !deletion.by_controller) Log(deletion);
  std::map<ReleaseKey, CopyScope> affected;
  if (enabled() && !ends_belay && !deletion.by_controller) affected = AffectedBy(deletion);
  // A later step of admission may yet refuse the request.
  if (ends_belay && !deletion.uninstalls) jobs_.Add(Job::kNamespace, 300ms);
  if (affected.empty() && !(ends_belay && deletion.uninstalls)) return done(absl::OkStatus());

  // Only a CRD's instances go with no second chance, and then a person's break-glass still wins.
  const bool must_copy = IsCrd(ref) && !deletion.object.allow_delete && inventory_.enforcing();
  const auto answer = [must_copy, done = std::move(done),
                       answered = std::make_shared<std::atomic<bool>>()](absl::Status status) {
    if (!answered->exchange(true)) done(must_copy ? std::move(status) : absl::OkStatus());
  };
  deadlines_.Post([answer] { answer(Unavailable("it is still copying them. Try again")); },
                  deletion.deadline - Clock::now());
  before_deletions_.Post(
      [this, answer, ends_belay, deadline = deletion.deadline, affected = std::move(affected)] {
        absl::Status status;
        for (const auto& [key, scope] : affected) {
          // A volume that cannot be marked is no reason to keep a CRD.
          if (!scope.object || !IsCrd(*scope.object)) volumes()->Settle(key).IgnoreError();
          status.Update(copier_->Copy(key, scope));
        }
        if (!status.ok() && !absl::IsCancelled(status)) spdlog::warn("trash: {}", Message(status));
        if (ends_belay) Leave(deadline);
        answer(status);
      });
}

}  // namespace belay::trash
