#include "agent/trash/volume_reconciler.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/coverage.h"
#include "agent/kube/conflict.h"
#include "agent/runtime/resources.h"
#include "agent/trash/copy_format.h"
#include "agent/trash/volume_marks.h"

namespace belay::trash {
namespace {

using core::VolumeWork;
using ClaimState = core::VolumeFacts::Claim;

constexpr std::size_t kVolumesInABatch = 32;
// A long round gives way after this, so that a loss does not wait behind a first start's marks.
constexpr Seconds kLongestRound{1};

// The namespace controller waits some seconds before it deletes the claims.
absl::StatusOr<bool> IsTerminating(const kube::Client& client, const std::string& ns) {
  const absl::StatusOr<json> object = client.GetMetadata(runtime::Namespaces().Named(ns));
  BELAY_RETURN_IF_ERROR(IgnoreNotFound(object.status()));
  return !object.ok() || !Text(*object, "/metadata/deletionTimestamp").empty();
}

const Claim* BoundClaim(const LiveData& live, const Volume& volume) {
  const Claim* claim = live.FindClaim(volume.claim.ref);
  return claim != nullptr && claim->uid == volume.claim.uid ? claim : nullptr;
}

}  // namespace

VolumeReconciler::VolumeReconciler(kube::Client client, runtime::Inventory& inventory,
                                   const DeletionLog& deletions, const RunningRestores& restores)
    : client_(std::move(client)),
      inventory_(inventory),
      restores_(restores),
      entries_(inventory, cache_, deletions, restores),
      queue_([this](bool) { return Reconcile(); }),
      watcher_(cache_.Watch(client_, [this] { Wake(); })) {}

void VolumeReconciler::SetScope(HoldScope scope) {
  scope_ = scope;
  started_ = true;
  Wake();
}

int VolumeReconciler::CountIf(absl::FunctionRef<bool(const Volume&, bool lost)> matches) const {
  const std::shared_ptr<const LiveData> live = inventory_.live_data();
  return static_cast<int>(std::ranges::count_if(cache_.All(), [&](const auto& volume) {
    return matches(*volume, !volume->claim.uid.empty() && BoundClaim(*live, *volume) == nullptr);
  }));
}

VolumeReconciler::Marks VolumeReconciler::WantedMarks() const {
  Marks marks;
  core::CoverClaims(inventory_.All(), *inventory_.live_data(), true, [&](const core::ClaimCoverage& row) {
    if (row.release) marks[row.claim.uid] = row.mark;
  });
  return marks;
}

core::VolumeFacts VolumeReconciler::FactsOf(const Volume& volume, const Marks& marks) const {
  const std::shared_ptr<const LiveData> live = inventory_.live_data();
  const Claim* claim = BoundClaim(*live, volume);
  core::VolumeFacts facts{.claim = claim == nullptr     ? ClaimState::kGone
                                   : claim->terminating ? ClaimState::kGoing
                                                        : ClaimState::kLive,
                          .judged = claim != nullptr,
                          .holds_unjudged = scope_ == HoldScope::kUnjudged};
  const std::optional<VolumeMark>* wanted = FindOrNull(marks, volume.claim.uid);
  // A provisioner can make a volume for a claim that has been given another meanwhile.
  const bool surplus = claim != nullptr && !claim->volume.empty() && claim->volume != volume.name;
  facts.ruled_out = surplus || scope_ == HoldScope::kNone || (wanted != nullptr && !*wanted);
  if (wanted != nullptr && !facts.ruled_out) facts.mark = *wanted;

  const ReleaseKey key = core::FiledUnder(volume);
  const std::shared_ptr<const Release> release = inventory_.Known(key);
  facts.restoring = restores_.Has(key);
  if (volume.label == TrashLabel::kMarked && wanted == nullptr && release->IsKnown())
    facts.ruled_out |= core::RetentionOf(key, inventory_.Get(key).settings) == Seconds();
  if (const TrashedVolume* entry = FindBy(release->trash.volumes, &TrashedVolume::uid, volume.uid)) {
    facts.item = entries_.ItemOf(inventory_.Get(key), *entry);
    facts.item->volume = volume;
  }
  return facts;
}

bool VolumeReconciler::Reconcile() {
  if (!started_ || !listed()) return true;
  const VolumeList volumes = cache_.All();
  const Marks marks = volumes.empty() ? Marks() : WantedMarks();
  std::multimap<VolumeWork, std::shared_ptr<const Volume>> due;
  for (const auto& volume : volumes) {
    const VolumeWork work = core::JudgeVolume(*volume, FactsOf(*volume, marks), Now());
    if (work != VolumeWork::kNone) due.emplace(work, volume);
  }
  absl::Status status;
  const Clock::time_point end = Clock::now() + kLongestRound;
  while (!due.empty() && (Clock::now() < end || !status.ok())) {
    VolumeList batch;
    while (!due.empty() && batch.size() < kVolumesInABatch)
      batch.push_back(due.extract(due.begin()).mapped());
    status.Update(ReconcileEach(batch));
  }
  if (!due.empty()) queue_.Add(true);
  {
    const auto turn = turns_.Take();
    // After a failure, the queue's backoff sets the pace.
    const auto next = entries_.Update(scope_ == HoldScope::kUnjudged, /*awaits_expiry=*/status.ok());
    if (next) queue_.Add(false, *next);
  }
  if (!status.ok() && !absl::IsCancelled(status) && !absl::IsAborted(status))
    spdlog::warn("trash: {}; trying again", Message(status));
  return status.ok();
}

absl::Status VolumeReconciler::ReconcileEach(const VolumeList& volumes) {
  const auto turn = turns_.Take();
  // Only now, since a policy may have turned the trash on during the wait.
  const Marks marks = WantedMarks();
  absl::Status status;
  for (const absl::Status& each :
       InParallel(volumes, [&](const auto& volume) { return ReconcileOne(*volume, marks); }))
    status.Update(each);
  return status;
}

absl::Status VolumeReconciler::ReconcileOne(const Volume& known, const Marks& marks) {
  // A mark risks nothing, unless it shortens the time. All else goes by what the API server says now.
  if (const core::VolumeFacts facts = FactsOf(known, marks);
      core::JudgeVolume(known, facts, Now()) == VolumeWork::kMark &&
      facts.mark->retention >= known.mark.retention) {
    const absl::Status marked = Do(VolumeWork::kMark, known, facts, nullptr);
    if (!absl::IsAborted(marked)) return IgnoreNotFound(marked);
  }
  return kube::RetryOnConflict([&] { return ReconcileAfresh(known, marks); });
}

absl::Status VolumeReconciler::ReconcileAfresh(const Volume& known, const Marks& marks) {
  const absl::StatusOr<json> object = client_.Get(runtime::Volumes().Named(known.name));
  if (absl::IsNotFound(object.status())) {
    cache_.Remove(known);
    return absl::OkStatus();
  }
  BELAY_RETURN_IF_ERROR(object.status());
  const Volume volume = ToVolume(*object);
  cache_.Update(volume);
  core::VolumeFacts facts = FactsOf(volume, marks);
  const bool unseen = facts.claim == ClaimState::kGone;
  BELAY_ASSIGN_OR_RETURN(facts.claim, ReadClaimState(client_, volume));
  // A watch that is behind may show the claim's coming and going at once, which then changes nothing.
  if (unseen && facts.claim != ClaimState::kGone) queue_.Add(false, kWatchCatchUp);
  if (facts.claim == ClaimState::kLive && volume.label <= TrashLabel::kMarked &&
      core::JudgeVolume(volume, facts, Now()) == VolumeWork::kUnmark) {
    BELAY_ASSIGN_OR_RETURN(const bool going, IsTerminating(client_, volume.claim.ref.ns));
    if (going) facts.claim = ClaimState::kGoing;
  }
  // `marks` are from before the reads, and a policy may have turned the trash on since.
  const bool loses_mark = volume.label == TrashLabel::kMarked && scope_ != HoldScope::kNone &&
                          core::JudgeVolume(volume, facts, Now()) == VolumeWork::kUnmark;
  if (loses_mark) {
    const ClaimState claim = facts.claim;
    facts = FactsOf(volume, WantedMarks());
    facts.claim = claim;
  }
  return IgnoreNotFound(Do(core::JudgeVolume(volume, facts, Now()), volume, facts, *object));
}

absl::Status VolumeReconciler::Write(absl::StatusOr<Volume> written) {
  BELAY_RETURN_IF_ERROR(written.status());
  cache_.Update(*std::move(written));
  return absl::OkStatus();
}

absl::Status VolumeReconciler::Do(VolumeWork work, const Volume& volume, const core::VolumeFacts& facts,
                                  const json& object) {
  const ReleaseKey key = core::FiledUnder(volume);
  const auto drop = [&](absl::Status done, std::string why) {
    if (done.ok() && facts.item)
      inventory_.ChangeTrash(key, core::trash_change::Drop{volume.uid, "belay", std::move(why)});
    return done;
  };
  switch (work) {
    case VolumeWork::kTakeOver:
      return TakeOver(volume, object);
    case VolumeWork::kMark: {
      VolumeMark mark = *facts.mark;
      // The policy may have changed since the claim began to go.
      if (facts.claim != ClaimState::kLive) mark.retention = std::max(mark.retention, volume.mark.retention);
      return Write(Patch(client_, volume, MarkPatch(volume, mark)));
    }
    case VolumeWork::kHandBack: {
      BELAY_ASSIGN_OR_RETURN(const json ns,
                             client_.GetMetadata(runtime::Namespaces().Named(volume.claim.ref.ns)));
      return drop(Write(Patch(client_, volume, HandBackPatch(volume, Text(ns, "/metadata/uid")))),
                  "it was restored");
    }
    case VolumeWork::kGiveUp:
      // The mark is still for the old claim, so the new one is judged afresh.
      return drop(Write(Patch(client_, volume, MarkPatch(volume, volume.mark))),
                  fmt::format("{} has claimed it, and its reclaim policy stays {}", volume.claim.ref,
                              volume.reclaim_policy));
    case VolumeWork::kInherit: {
      // A restore was cut short just after it had made the twin.
      BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> twin,
                             volume.terminating ? ReadVolume(client_, TwinName(volume.name)) : std::nullopt);
      if (twin) return Write(Patch(client_, volume, DetachPatch(volume)));
      TrashedVolume entry = core::EntryFor(volume, {}, volume.trashed);
      const Body body = ToBody(Portable(object));
      entry.claim.uid = volume.mark.claim_uid;
      entry.body_id = body.id;
      entry.inherited = true;
      inventory_.ChangeTrash(key, core::trash_change::Put{std::move(entry)}, {body});
      return absl::OkStatus();
    }
    case VolumeWork::kForget:
      return drop(absl::OkStatus(), "someone has changed its label or its reclaim policy");
    case VolumeWork::kUnmark:
      return Write(
          Patch(client_, volume, UnmarkPatch(volume, facts.holds_unjudged && !volume.claim.uid.empty())));
    case VolumeWork::kFree:
      inventory_.ChangeTrash(key, core::trash_change::Free{volume.uid});
      if (!inventory_.saved()) return Unavailable("nothing expires while the journal cannot be written");
      return drop(Write(Free(client_, volume, *facts.item)), event_text::kExpired);
    case VolumeWork::kNone:
      break;
  }
  return absl::OkStatus();
}

absl::Status VolumeReconciler::TakeOver(const Volume& volume, const json& object) {
  ReleaseKey key = core::FiledUnder(volume);
  for (const auto all = inventory_.AllKnown(); const auto& release : *all) {
    if (key.name == kUnjudged && FindBy(release->ledger.data, &DataObject::uid, volume.claim.uid) != nullptr)
      key = release->key;
  }
  if (!runtime::IsReleaseName(key.ns)) return absl::OkStatus();
  // The journal comes first. Should it fail, Retain is still the safer state.
  const TrashedVolume entry = entries_.Add(key, volume, object);
  return Write(Patch(client_, volume, TakeOverPatch(volume, key, entry)));
}

absl::Status VolumeReconciler::Settle(const ReleaseKey& key) {
  if (!started_ || !listed()) return Unavailable("the agent has yet to list the cluster's volumes");
  std::set<std::string> names;
  const std::shared_ptr<const Release> release = inventory_.Known(key);
  for (const DataObject& data : release->ledger.data) names.insert(data.volume);
  for (const TrashedVolume& entry : release->trash.volumes) names.insert(entry.name);
  for (const auto& volume : cache_.All()) {
    if (volume->mark.release == key) names.insert(volume->name);
  }
  names.erase("");
  if (names.empty()) return absl::OkStatus();
  const auto volumes = Transformed(names, [&](const std::string& name) {
    const std::shared_ptr<const Volume> known = Find(name);
    return known ? known : std::make_shared<const Volume>(Volume{.name = name});
  });
  return ReconcileEach(volumes);
}

absl::StatusOr<bool> VolumeReconciler::TakeOverHeld(Clock::time_point unmark_until) {
  if (!listed()) return Unavailable("the agent has yet to list the cluster's volumes");
  const auto is_marked = [](const auto& volume) { return volume->label == TrashLabel::kMarked; };
  const auto is_labelled = [&](const auto& volume) {
    return is_marked(volume) || volume->label == TrashLabel::kExempt;
  };
  for (VolumeList left = Filtered(cache_.All(), is_labelled); !left.empty() && Clock::now() < unmark_until;) {
    const auto batch = left.end() - static_cast<std::ptrdiff_t>(std::min(left.size(), kVolumesInABatch));
    ReconcileEach({batch, left.end()}).IgnoreError();
    left.erase(batch, left.end());
  }
  const Marks marks = WantedMarks();
  const auto is_held = [&](const auto& volume) {
    return core::JudgeVolume(*volume, FactsOf(*volume, marks), Now()) == VolumeWork::kTakeOver;
  };
  BELAY_RETURN_IF_ERROR(ReconcileEach(Filtered(cache_.All(), is_held)));
  // A claim that is being deleted keeps its mark, and is about to need the hold.
  const std::shared_ptr<const LiveData> live = inventory_.live_data();
  std::set<std::string> namespaces;
  for (const auto& volume : cache_.All()) {
    if ((!is_marked(volume) && volume->label != TrashLabel::kTrashed) || !volume->needs_hold()) continue;
    const Claim* claim = BoundClaim(*live, *volume);
    if (claim == nullptr || claim->terminating) return true;
    namespaces.insert(volume->claim.ref.ns);
  }
  if (namespaces.empty()) return false;
  BELAY_ASSIGN_OR_RETURN(const auto all,
                         kube::ListAll(client_, runtime::Namespaces(), {.metadata_only = true}));
  return std::ranges::any_of(all, [&](const json& ns) {
    return namespaces.contains(Text(ns, "/metadata/name")) &&
           !Text(ns, "/metadata/deletionTimestamp").empty();
  });
}

absl::Status VolumeReconciler::Mark(const std::string& name, const VolumeMark& mark, bool keep) {
  const auto turn = turns_.Take();
  return kube::RetryOnConflict([&]() -> absl::Status {
    BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> volume, ReadVolume(client_, name));
    if (!volume || volume->claim.uid != mark.claim_uid || volume->label == TrashLabel::kTrashed)
      return absl::OkStatus();
    const bool marked = volume->label == TrashLabel::kMarked && volume->mark.claim_uid == mark.claim_uid;
    if (marked && (volume->keep || !keep)) return absl::OkStatus();
    json patch = MarkPatch(*volume, marked ? volume->mark : mark);
    if (keep) AddKeepMark(patch);
    return Write(Patch(client_, *volume, patch));
  });
}

absl::Status VolumeReconciler::Empty(const core::TrashItem& item, const std::string& who) {
  const auto turn = turns_.Take();
  BELAY_RETURN_IF_ERROR(FreeAsPlanned(client_, item, [&](const Volume& volume) -> absl::Status {
    if (volume.label != TrashLabel::kTrashed || volume.mark.claim_uid != item.entry.claim.uid)
      return FailedPrecondition("the volume {} has left the trash meanwhile", volume.name);
    inventory_.ChangeTrash(item.release, core::trash_change::Free{volume.uid});
    return Write(Free(client_, volume, item));
  }));
  inventory_.ChangeTrash(item.release,
                         core::trash_change::Drop{item.entry.uid, who, "the trash was emptied"});
  return absl::OkStatus();
}

}  // namespace belay::trash
