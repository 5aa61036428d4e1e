#include "agent/operations/evidence.h"

#include "agent/base/status.h"
#include "agent/core/classify.h"
#include "agent/core/diagnose.h"
#include "agent/kube/object.h"
#include "agent/operations/hook_jobs.h"

namespace belay::operations {
namespace {

absl::StatusOr<std::vector<HookRun>> ReadHookRuns(const kube::Client& client, const Release& release,
                                                  const Record& record) {
  std::vector<HookRun> runs;
  for (const Hook& hook : record.contents.hooks) {
    const ObjectRef& ref = hook.object.ref;
    // A record can name anyone's Job.
    if ((!IsJob(ref) && !IsPod(ref)) || !core::HasFoothold(release, ref.ns)) continue;
    BELAY_ASSIGN_OR_RETURN(std::optional<HookRun> run, ReadHookRun(client, ref));
    if (run) runs.push_back(*std::move(run));
  }
  return runs;
}

// An object that cannot be read counts as missing, which can only make the repair more modest.
std::vector<ObjectRef> FindMissing(const kube::Client& client, const Catalog& catalog, const Record& record) {
  std::vector<ObjectRef> missing;
  for (const ManifestObject& object : record.contents.objects) {
    const auto live = kube::ReadLiveObject(client, catalog, object.ref);
    if (!live.ok() || !*live || (*live)->terminating || (*live)->mark != record.release)
      missing.push_back(object.ref);
  }
  return missing;
}

bool AreLive(const kube::Client& client, const Catalog& catalog, const std::vector<Sighting>& sightings) {
  return !sightings.empty() && std::ranges::all_of(sightings, [&](const Sighting& seen) {
    const auto live = kube::ReadLiveObject(client, catalog, seen.ref);
    return live.ok() && *live && (*live)->uid == seen.uid && !(*live)->terminating;
  });
}

}  // namespace

absl::StatusOr<core::Evidence> GatherEvidence(const Context& context, const kube::Client& client,
                                              const ReleaseSnapshot& snapshot,
                                              const v1::WriterEvidence& writer) {
  const Release& release = *snapshot.release;
  const std::shared_ptr<const Catalog> catalog = context.discovery.Get();
  const Revision* newest = release.Newest();
  const HelmStatus status = newest == nullptr ? HelmStatus::kUnknown : newest->record.status;
  core::Evidence evidence;
  if (IsPending(status) || status == HelmStatus::kUninstalling) {
    BELAY_ASSIGN_OR_RETURN(evidence.hooks, ReadHookRuns(client, release, newest->record));
    if (!writer.gone()) {
      evidence.signs_of_life = context.find_helm_processes(release.key);
      for (const std::string& sign : writer.signs_of_life()) {
        if (std::ranges::find(evidence.signs_of_life, sign) == evidence.signs_of_life.end())
          evidence.signs_of_life.push_back(sign);
      }
    }
  }
  if (status == HelmStatus::kUninstalling) {
    evidence.missing = FindMissing(client, *catalog, newest->record);
  } else if (const auto restorable = core::Restorable(release); !restorable.empty()) {
    const Revision* good = release.LastGood();
    evidence.missing = FindMissing(client, *catalog, (good == nullptr ? restorable.back() : good)->record);
    evidence.sightings_live = AreLive(client, *catalog, release.sightings);
  }
  return evidence;
}

}  // namespace belay::operations
