// Follows agent/admission/webhook*.cc.
#include <algorithm>

#include "agent/core/chores.h"
#include "agent/core/tracked.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

core::ObjectRequest RequestOn(const Cluster& cluster, core::Verb verb, Part part) {
  core::ObjectRequest request{.verb = verb, .object = cluster.Read(part)};
  if (part == kCrd) request.instances = cluster.objects[kOrder].exists() ? 1 : 0;
  return request;
}

}  // namespace

// From memory first, and afresh before a refusal or a use of consent. Only then does the engine's word count.
template <typename Admit>
core::Verdict Agent::Weigh(const Admit& admit, bool afresh) {
  if (!unseen_.empty()) world_.Count(Seen::kJudgedBehindWatch);
  const auto weigh = [&](bool last_word) {
    const bool fresh = last_word && release_->binding;
    ReleaseSnapshot snapshot = fresh ? WithFreshIntent() : Remembered();
    if (!fresh) snapshot.desired = {.engine = snapshot.desired.engine};
    core::RefusedUninstalls attempts = attempts_;
    core::Verdict verdict = admit(snapshot, attempts);
    if (last_word || verdict.StandsFromMemory()) {
      attempts_ = verdict.begins_removal ? core::RefusedUninstalls() : std::move(attempts);
    }
    return verdict;
  };
  if (!afresh) {
    if (core::Verdict verdict = weigh(false); verdict.StandsFromMemory()) return verdict;
  }
  Refresh();
  return weigh(true);
}

bool Agent::Answer(const core::Verdict& verdict) {
  if (verdict.allowed() || verdict.repeat) return verdict.allowed();
  const Revision* newest = release_->Newest();
  if (verdict.writer_gone && newest != nullptr &&
      (IsPending(newest->record.status) || newest->record.status == HelmStatus::kUninstalling)) {
    world_.Say("    the writer of revision {} counts as gone", newest->record.revision);
    release_->revisions.at(newest - release_->revisions.data()).writer_gone = true;
  }
  if (release_->binding && release_->binding->engine == verdict.unwanted_by)
    release_->binding->uninstall_tried = true;
  return false;
}

bool Agent::AdmitRevision(const Secret& next) {
  if (!IsPending(next.status) || next.revision == 1) return true;
  const Revision* base = release_->Newest();
  if (base == nullptr || base->record.revision != next.revision - 1 || IsPending(base->record.status))
    Refresh();
  const Record record = Decode(next);
  std::vector<core::ObjectRequest> dropped;
  for (const ObjectRef& ref : core::Dropped(*release_, record)) {
    const Part part = PartNamed(ref);
    if (IsData(part) && world_.cluster.objects.at(part).exists()) {
      dropped.push_back(RequestOn(world_.cluster, core::Verb::kDelete, part));
    }
  }
  const bool allowed = Answer(Weigh([&](const ReleaseSnapshot& snapshot, auto& attempts) {
    core::Verdict verdict = core::AdmitRevision(snapshot, record, dropped);
    if (verdict.allowed()) attempts.YieldToPrune(core::Dropped(*snapshot.release, record));
    return verdict;
  }));
  if (!allowed) world_.Count(Seen::kUpgradeRefused);
  return allowed;
}

bool Agent::AdmitRecordUpdate(Client& client, const Secret& written) {
  const bool uninstalls = IsUninstall(written.status);
  if (!uninstalls && (written.status != HelmStatus::kSuperseded || attempts_.Idle(world_.cluster.now)))
    return true;
  if (!Knows(*world_.cluster.Find(written.revision))) Fetch({written.revision});
  const Record record = Decode(written);
  const core::Verdict verdict = Weigh(
      [&](const ReleaseSnapshot& snapshot, auto& attempts) {
        return core::AdmitRecordUpdate(snapshot, {}, record, attempts, client.is_belay());
      },
      uninstalls && !client.is_belay() && core::TeardownHasPrecedence(Remembered()));
  if (verdict.begins_removal) {
    BeginRemoval({.authority = verdict.consent->authority, .covers_data = verdict.consent->by_person});
    if (release_->level != Level::kObserved) {
      world_.Count(verdict.consent->by_person ? Seen::kRemovalByPermit : Seen::kRemovalByEngine);
    }
  }
  const bool allowed = Answer(verdict);
  if (!allowed && !verdict.repeat && !verdict.held_off) {
    world_.Count(Seen::kUninstallRefused);
    world_.referee.UninstallRefused(client, written);
  }
  if (verdict.begins_removal || !allowed) Settle();
  return allowed;
}

bool Agent::AdmitRecordDelete(const Client& client, int revision) {
  if (!Knows(*world_.cluster.Find(revision))) Fetch({revision});
  core::RefusedUninstalls open = attempts_;
  const auto stands = [&](const ManifestObject& object) {
    const Part part = PartNamed(object.ref);
    if (!open.TakeObjectDelete(object.ref, world_.cluster.now) || !world_.cluster.objects.at(part).exists())
      return false;
    const LiveObject live = world_.cluster.Read(part);
    return live.mark == release_->key && !live.terminating;
  };
  const Revision* newest = release_->Newest();
  const core::RecordDelete request{
      .revision = revision,
      .objects_stand = newest != nullptr && std::ranges::any_of(newest->record.contents.objects, stands),
      .by_belay = client.is_belay()};
  return Answer(Weigh([&](const ReleaseSnapshot& snapshot, auto& attempts) {
    return core::AdmitRecordDelete(snapshot, request, attempts);
  }));
}

bool Agent::AdmitObject(const Client& client, core::Verb verb, Part part) {
  core::ObjectRequest request = RequestOn(world_.cluster, verb, part);
  request.by_belay = client.is_belay();
  request.by_uid = verb == core::Verb::kDelete && client.is_belay();
  if (part == kOrder) return true;
  if (world_.cluster.tracked) {
    const bool allowed = WeighTracked(client, request, part).allowed();
    if (!allowed && client.role == Role::kEngine) world_.Count(Seen::kCascadeRefused);
    return allowed;
  }
  if (!core::Concerns(*release_, {}, request.object)) return true;
  const core::Verdict verdict =
      Weigh([&](const ReleaseSnapshot& snapshot,
                auto& attempts) { return core::AdmitObject(snapshot, {}, request, attempts); },
            core::StartsDeleteHook(*release_, request));
  if (!verdict.allowed() && !verdict.repeat && IsData(part)) world_.Count(Seen::kDataDeleteRefused);
  return Answer(verdict);
}

core::Verdict Agent::WeighTracked(const Client& client, const core::ObjectRequest& request, Part part) {
  // Argo CD marks no CRD, so only the rule for Helm's crds/ folder speaks for one.
  if (part == kCrd) {
    if (!core::Concerns(*release_, {}, request.object)) return {};
    return Weigh([&](const ReleaseSnapshot& snapshot, auto& attempts) {
      return core::AdmitObject(snapshot, {}, request, attempts);
    });
  }
  const Marks marks{.tracked = true,
                    .own = true,
                    .delete_hook = part == kWipeJob,
                    .delete_only = part == kWipeJob,
                    .kept = part == kKeptClaim};
  const bool cascading = client.role != Role::kTeardown;
  if (!release_->tracking) {
    // The adapter presumes a release only while it cannot read Argo CD.
    if (cached_.intent != Intent::kUnknown) return {};
    ReleaseSnapshot presumed = Remembered();
    presumed.release = std::make_shared<Release>(Release{.key = kKey, .tracking = Tracking{.id = "shop"}});
    return core::AdmitTracked(presumed, request, marks, cascading);
  }
  const bool fresh = core::NeedsFreshIntent(Remembered(), request, marks);
  const auto weigh = [&] {
    ReleaseSnapshot snapshot = fresh ? WithFreshIntent() : Remembered();
    if (!fresh) snapshot.desired = {.engine = snapshot.desired.engine};
    return core::AdmitTracked(snapshot, request, marks, cascading);
  };
  if (core::Verdict verdict = weigh(); verdict.allowed() || verdict.repeat) return verdict;
  Refresh();
  return weigh();
}

}  // namespace belay::simulation
