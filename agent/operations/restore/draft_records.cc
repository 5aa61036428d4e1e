#include "agent/operations/restore/draft_records.h"

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/core/trash.h"
#include "agent/helm/record.h"

namespace belay::operations::restore {
namespace {

// As many records as Helm keeps by default, with the new one.
constexpr std::size_t kRecordsRestored = 9;

class RecordDrafter {
 public:
  RecordDrafter(const Context& context, const Release& release, const core::Loss& loss, Draft& draft)
      : context_(context),
        release_(release),
        loss_(loss),
        whole_(loss.restore.scope.objects.empty()),
        draft_(draft) {}

  absl::StatusOr<Objects> Make() && {
    BELAY_RETURN_IF_ERROR(ChooseRevision());
    return std::move(base_);
  }

 private:
  absl::Status ChooseRevision() {
    if (release_.tracking || core::WasLetGo(release_)) return absl::OkStatus();
    const ReleaseKey& key = release_.key;
    const Revision* newest = release_.Newest();
    const HelmStatus status = release_.Status();
    const bool locked =
        newest != nullptr && IsPending(status) && newest->record.description == core::kRestoreDescription;
    if (!locked && (IsPending(status) || status == HelmStatus::kUninstalling)) {
      return Refusal(
          v1::REASON_RELEASE_STUCK,
          "revision {} is {}. Wait for Helm or, if none is at work on it, run: belay recover {} -n {}",
          newest->record.revision, status, key.name, key.ns);
    }
    if (locked && !whole_)
      return Refusal(v1::REASON_RELEASE_STUCK, "a restore of the whole release has not finished. {}",
                     core::AdviceOnUnfinishedRestore(release_));
    const Revision* present = release_.Deployed() != nullptr  ? release_.Deployed()
                              : status == HelmStatus::kFailed ? newest
                                                              : nullptr;
    const RestorePoint* point =
        loss_.point != nullptr && !loss_.point->body_id.empty() ? loss_.point : nullptr;
    const Revision* last = core::RevisionToRestore(release_);
    // A new install that has run on the old claims keeps its revision.
    const bool keeps_claims = loss_.volumes.empty() && !loss_.restore.scope.undo;
    // A recovery has marked the restore's own record as failed.
    const std::optional<Restore>& unfinished = release_.trash.restore;
    const bool unlocked = unfinished && unfinished->scope.objects.empty() && status == HelmStatus::kFailed;
    const bool goes_on = !locked && !unlocked && present != nullptr &&
                         (point == nullptr || point->install == present->record.install || keeps_claims);
    const std::string body_id = goes_on            ? present->body_id
                                : point != nullptr ? point->body_id
                                : locked           ? newest->body_id
                                : last != nullptr  ? last->body_id
                                                   : "";
    if (body_id.empty()) return absl::OkStatus();
    BELAY_ASSIGN_OR_RETURN(helm::Secret copy, context_.inventory.ReadCopy(key, body_id));
    BELAY_ASSIGN_OR_RETURN(draft_.target, ReadContent(std::move(copy)));
    const Record& record = draft_.target->record;
    const auto is_target = [&](const Revision& each) {
      return each.record.install == record.install && each.record.revision == record.revision;
    };
    const Revision* known = FindIf(release_.revisions, is_target);
    if (!release_.trash.field_manager.empty()) draft_.field_manager = release_.trash.field_manager;
    if (goes_on || !whole_) return absl::OkStatus();

    if (known != nullptr && !known->namespace_uid.empty())
      draft_.namespace_uids[key.ns] = known->namespace_uid;
    for (const Revision& each : release_.revisions)
      draft_.new_revision = std::max(draft_.new_revision, each.record.revision + 1);
    if (locked) draft_.new_revision = newest->record.revision;
    if (locked) draft_.lock = newest->record;
    for (const Revision& each : release_.revisions) {
      if (present != nullptr && &each < present && IsPending(each.record.status))
        draft_.pending.insert(each.record.uid);
    }
    if (present != nullptr) {
      BELAY_ASSIGN_OR_RETURN(Content base, ReadContent(context_, *present));
      base_ = std::move(base.objects);
    }
    AddHistory(record);
    if (known != nullptr) WarnOfRevision(*known);
    return absl::OkStatus();
  }

  void WarnOfRevision(const Revision& target) {
    const Record& record = target.record;
    if (!target.good)
      draft_.warnings.push_back(fmt::format("Revision {} was never seen deployed.", record.revision));
    const auto is_later_version = [&](const Revision& each) {
      return each.record.install == record.install && each.record.revision > record.revision &&
             each.record.app_version != record.app_version;
    };
    if (const Revision* later = FindIf(release_.revisions, is_later_version)) {
      draft_.warnings.push_back(fmt::format(
          "Revision {} has app version {}, and revision {} had {}. If that changed the data, upgrade again "
          "right after the restore.",
          record.revision, record.app_version, later->record.revision, later->record.app_version));
    }
    std::vector<ObjectRef> surplus;
    for (const ObjectRef& ref : std::views::keys(base_)) {
      if (!draft_.target->objects.contains(ref)) surplus.push_back(ref);
    }
    if (!surplus.empty())
      draft_.warnings.push_back(fmt::format("Revision {} lacks {}, which the restore leaves in place.",
                                            record.revision, NameSome(surplus)));
  }

  // Beside another install's records they would be out of order.
  void AddHistory(const Record& target) {
    const auto is_other = [&](const Revision& each) {
      return HasSecret(each) && each.record.install != target.install;
    };
    if (std::ranges::any_of(release_.revisions, is_other)) return;
    std::set<int> numbers = {draft_.new_revision};
    for (const Revision& each : std::views::reverse(release_.revisions)) {
      if (each.good && each.record.install == target.install && numbers.size() <= kRecordsRestored &&
          numbers.insert(each.record.revision).second && !HasSecret(each))
        draft_.history.push_back(each);
    }
  }

  const Context& context_;
  const Release& release_;
  const core::Loss& loss_;
  const bool whole_;
  Draft& draft_;
  Objects base_;
};

}  // namespace

absl::StatusOr<Objects> DraftRecords(const Context& context, const Release& release, const core::Loss& loss,
                                     Draft& draft) {
  return RecordDrafter(context, release, loss, draft).Make();
}

}  // namespace belay::operations::restore
