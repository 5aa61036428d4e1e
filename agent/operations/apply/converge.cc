#include "agent/operations/apply/converge.h"

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/content.h"
#include "agent/operations/apply/drift.h"
#include "agent/operations/apply/leftovers.h"

namespace belay::operations {
namespace {

constexpr std::size_t kMismatchesNamed = 10;

bool CorrectsBase(const Convergence& convergence) {
  return convergence.base != 0 && !convergence.baseline.empty();
}

// `manifest` without the objects that `baseline` names, and then with those that it gives.
absl::StatusOr<std::string> Corrected(const std::string& manifest, const std::string& ns,
                                      const Objects& baseline) {
  std::string text;
  const auto add = [&](std::string_view document) { text += fmt::format("---\n{}\n", document); };
  for (const std::string_view document : helm::SplitManifest(manifest)) {
    BELAY_ASSIGN_OR_RETURN(std::vector<json> objects, helm::DocumentToJson(document));
    if (std::erase_if(objects, [&](const json& o) { return baseline.contains(kube::RefOf(o, ns)); }) == 0) {
      add(document);
      continue;
    }
    for (const json& object : objects) add(helm::ToYamlText(object));
  }
  for (const auto& [ref, object] : baseline) {
    if (!object.is_null()) add(helm::ToYamlText(object));
  }
  return text;
}

class BaseRecord {
 public:
  BaseRecord(const kube::Client& client, ReleaseKey key, int revision)
      : client_(client.WithStop({})), key_(std::move(key)), revision_(revision) {}

  absl::Status Correct(const Objects& baseline) {
    BELAY_ASSIGN_OR_RETURN(const helm::Secret secret, FetchRecord(client_, key_, revision_));
    BELAY_ASSIGN_OR_RETURN(helm::Documents documents, helm::ReadDocuments(secret));
    original_ = std::move(documents.manifest);
    BELAY_ASSIGN_OR_RETURN(corrected_, Corrected(original_, key_.ns, baseline));
    return Write(secret, corrected_);
  }

  // Helm may have changed the record's status since, or pruned it.
  absl::Status Restore() const {
    const absl::StatusOr<helm::Secret> secret = FetchRecord(client_, key_, revision_);
    if (!secret.ok()) return IgnoreNotFound(secret.status());
    BELAY_ASSIGN_OR_RETURN(const helm::Documents documents, helm::ReadDocuments(*secret));
    return documents.manifest == corrected_ ? Write(*secret, original_) : absl::OkStatus();
  }

 private:
  absl::Status Write(const helm::Secret& secret, const std::string& manifest) const {
    BELAY_ASSIGN_OR_RETURN(const helm::Secret edited, helm::WithManifest(secret, manifest));
    return client_.Update(runtime::RecordTarget(key_, revision_), helm::ToJson(edited)).status();
  }

  const kube::Client client_;
  const ReleaseKey key_;
  const int revision_;
  std::string original_;
  std::string corrected_;
};

// What follows Helm's success. It works from the stored record, since a chart may render differently each
// time.
class Completion {
 public:
  Completion(const Context& context, const Caller& caller, const Convergence& convergence,
             const Content& deployed, Execution& execution)
      : context_(context),
        caller_(caller),
        convergence_(convergence),
        deployed_(deployed),
        execution_(execution),
        finder_(caller.client, context.discovery.Get(), deployed.record.release, deployed.server_side,
                convergence.engines) {}

  // Returns how the cluster still differs.
  std::vector<std::string> Run() const {
    std::vector<std::string> mismatches;
    for (const Sighting& leftover : convergence_.leftovers) {
      execution_.Say(fmt::format("removing {}", leftover.ref));
      const absl::Status removed = RemoveLeftover(context_, caller_, deployed_.record.release, leftover);
      if (!removed.ok()) mismatches.push_back(fmt::format("{} is left: {}", leftover.ref, Message(removed)));
    }
    const auto refs = Transformed(deployed_.objects, [](const auto& entry) { return entry.first; });
    Append(mismatches, InParallel(refs, [this](const ObjectRef& ref) { return CheckListed(ref); }));
    Append(mismatches, InParallel(convergence_.pruned, [this](const Sighting& s) { return CheckPruned(s); }));
    std::erase(mismatches, "");
    return mismatches;
  }

 private:
  // These give a mismatch, or nothing.

  // Helm 3 reports success although a delete was refused.
  std::string CheckPruned(const Sighting& pruned) const {
    const auto read = kube::ReadLiveObject(caller_.client, *context_.discovery.Get(), pruned.ref);
    if (!read.ok()) return fmt::format("{} cannot be read: {}", pruned.ref, Message(read.status()));
    const std::optional<LiveObject>& live = *read;
    const bool stays = live && live->uid == pruned.uid && !live->terminating && !live->keep &&
                       !deployed_.objects.contains(pruned.ref);
    return stays ? fmt::format("{} was not removed", pruned.ref) : "";
  }

  std::string CheckListed(const ObjectRef& ref) const {
    const Listings listings{
        .ref = ref, .target = &deployed_.objects.at(ref), .earlier = FindOrNull(convergence_.earlier, ref)};
    if (convergence_.base == 0 && convergence_.baseline.contains(ref)) {
      const absl::Status set = finder_.SetBack(listings);
      if (!set.ok()) return fmt::format("{} cannot be set back: {}", ref, Message(set));
    }
    const absl::StatusOr<Drift> drift = Read(listings);
    if (!drift.ok()) return fmt::format("{} cannot be read: {}", ref, Message(drift.status()));
    const std::optional<LiveObject>& live = drift->live;
    if (!live || live->terminating) {
      // These go by themselves.
      if (IsJobOrPod(ref)) return "";
      return fmt::format("{} is {}", ref, live ? "being deleted" : "missing");
    }
    if (live->mark && live->mark != deployed_.record.release)
      return fmt::format("{} belongs to release {}", ref, *live->mark);
    if (!drift->doubt.empty()) execution_.Say(fmt::format("{} may not match: {}", ref, drift->doubt));

    std::vector<std::string> paths;
    for (const Field& field : drift->fields) {
      // An autoscaler, a CA injector or a hook would otherwise fail every revision.
      if (field.set_by_other() && field.written >= deployed_.record.created) {
        execution_.Say(fmt::format("{} has since changed {} of {}", field.manager, field.path, ref));
      } else {
        paths.push_back(field.path);
      }
    }
    return paths.empty() ? "" : fmt::format("{} differs in {}", ref, fmt::join(paths, ", "));
  }

  // What Helm has just created is what the API server makes of the manifest.
  absl::StatusOr<Drift> Read(const Listings& listings) const {
    if (convergence_.existing.contains(listings.ref)) return finder_.Find(listings);
    BELAY_ASSIGN_OR_RETURN(auto live,
                           kube::ReadLiveObject(caller_.client, *context_.discovery.Get(), listings.ref));
    return Drift{.live = std::move(live)};
  }

  const Context& context_;
  const Caller& caller_;
  const Convergence& convergence_;
  const Content& deployed_;
  Execution& execution_;
  const DriftFinder finder_;
};

absl::Status Complete(Context& context, const Caller& caller, const ReleaseKey& key, int revision,
                      const Convergence& convergence, Execution& execution) {
  BELAY_ASSIGN_OR_RETURN(helm::Secret secret, FetchRecord(caller.client, key, revision));
  BELAY_ASSIGN_OR_RETURN(const Budget::Share memory, TakeWorkingMemory(2 * WorkingBytes(secret)));
  BELAY_ASSIGN_OR_RETURN(const Content deployed, ReadContent(std::move(secret)));
  // The revision may have brought its own kinds.
  if (!std::ranges::all_of(deployed.record.contents.objects, IsBuiltIn, &ManifestObject::ref))
    BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  std::vector<std::string> mismatches = Completion(context, caller, convergence, deployed, execution).Run();
  if (mismatches.empty()) return absl::OkStatus();
  if (execution.stop().stop_requested())
    return absl::CancelledError("the check of the cluster was cancelled");
  if (const std::size_t count = mismatches.size(); count > kMismatchesNamed) {
    mismatches.resize(kMismatchesNamed);
    mismatches.push_back(fmt::format("and {} more", count - kMismatchesNamed));
  }
  return FailedPrecondition("the cluster does not match it: {}", fmt::join(mismatches, "; "));
}

}  // namespace

void AddSteps(const Convergence& convergence, std::string what, std::string why, v1::Plan& plan) {
  if (plan.has_refusal()) return;
  const auto refs = Transformed(convergence.baseline, [](const auto& entry) { return entry.first; });
  if (CorrectsBase(convergence)) {
    AddStep(plan, fmt::format("correct the record of revision {} while Helm runs", convergence.base),
            fmt::format("Helm starts from it, and it is wrong about {}", NameSome(refs)));
  }
  AddStep(plan, std::move(what), std::move(why));
  if (convergence.base == 0 && !refs.empty())
    AddStep(plan, "set back the fields that Helm leaves alone", "in " + NameSome(refs));
  if (!convergence.leftovers.empty()) AddStep(plan, "remove what earlier revisions left");
}

Outcome Converge(Context& context, const Caller& caller, const ReleaseKey& key, const HelmProgram& helm,
                 HelmCall call, const Convergence& convergence, Execution& execution, int rollback_to) {
  // Helm 3 has no such flag, and a client-side patch no conflicts.
  if (convergence.force_conflicts && convergence.server_side) call.flags.emplace_back("--force-conflicts");
  BaseRecord base(caller.client, key, convergence.base);
  Outcome outcome;
  if (CorrectsBase(convergence)) {
    outcome.status = WithContext(base.Correct(convergence.baseline),
                                 fmt::format("cannot correct the record of revision {}", convergence.base));
  }
  if (outcome.status.ok()) {
    outcome = RunAttempt(context, caller, key, helm, std::move(call), execution, rollback_to,
                         {convergence.applier, convergence.existing});
  }
  if (CorrectsBase(convergence)) {
    if (const absl::Status restored = base.Restore(); !restored.ok()) {
      execution.Say(
          fmt::format("the record of revision {} stays corrected: {}", convergence.base, Message(restored)));
    }
  }
  if (!outcome.status.ok()) return outcome;
  if (outcome.revision == 0) return {Aborted("Helm succeeded, but its revision cannot be found")};
  const absl::Status complete = Complete(context, caller, key, outcome.revision, convergence, execution);
  if (complete.ok()) return outcome;
  return {
      {complete.code(), fmt::format("revision {} is deployed, but {}", outcome.revision, Message(complete))}};
}

}  // namespace belay::operations
