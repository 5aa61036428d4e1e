#include "agent/operations/teardown/draft.h"

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/history.h"
#include "agent/core/teardown.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/operations/records.h"

namespace belay::teardown {
namespace {

// Anyone's text can be in a ConfigMap, and each candidate costs a request.
constexpr std::size_t kMaxCandidates = 1000;

// The first_deployed time is by the installer's clock, but outlasts the pruning of the first record.
Time InstallTime(const Record& record) {
  return record.revision == 1 && record.created <= record.deployed_at + std::chrono::minutes(5)
             ? record.created
             : std::min(record.created, ParseTime(record.install).value_or(record.created));
}

void AddListed(Composition& composition, const Contents& contents) {
  for (const ManifestObject& object : contents.objects) {
    composition.parts.push_back({.ref = object.ref, .source = Source::kManifest, .keep = object.keep});
  }
  for (const Hook& hook : contents.hooks) {
    composition.parts.push_back({.ref = hook.object.ref, .source = Source::kHook, .keep = hook.object.keep});
  }
  for (const ManifestObject& crd : contents.crds) {
    composition.parts.push_back({.ref = crd.ref, .source = Source::kCrdFolder, .keep = crd.keep});
  }
}

// What the record's index leaves out: claim templates, and "Keep", which an uninstall reads in any case.
void AddDetails(Composition& composition, const std::string& manifest) {
  for (const std::string_view text : helm::SplitManifest(manifest)) {
    if (text.find("resource-policy") == std::string_view::npos &&
        text.find("volumeClaimTemplates") == std::string_view::npos) {
      continue;
    }
    for (const json& object : helm::DocumentToJson(text).value_or(std::vector<json>())) {
      const LiveObject listed = kube::ToLiveObject(object, {"", Text(object, "/kind")});
      const std::string& ns = listed.ref.ns.empty() ? composition.release.ns : listed.ref.ns;
      for (Part& part : composition.parts) {
        const bool same = part.ref.kind == listed.ref.kind && part.ref.name == listed.ref.name &&
                          (part.ref.ns.empty() || part.ref.ns == ns);
        part.keep = part.keep || (same && listed.keep);
      }
      if (listed.ref.kind == "StatefulSet") AddClaimPrefixes(composition, ns, object);
    }
  }
}

void AddCandidates(Composition& composition, const Hook& hook, const std::string& manifest,
                   std::size_t& count) {
  if (hook.object.ref.group_kind() != GroupKind{"", "ConfigMap"}) return;
  for (const json& config_map : helm::DocumentToJson(manifest).value_or(std::vector<json>())) {
    for (const auto& [key, text] : TextMap(config_map, "/data")) {
      for (const ManifestObject& object :
           helm::IndexManifest(text, hook.object.ref.ns).value_or(std::vector<ManifestObject>())) {
        if (count++ < kMaxCandidates) composition.parts.push_back({object.ref, Source::kHookConfigMap});
      }
    }
  }
}

bool HavePreDeleteHooksPassed(const Record& record) {
  if (record.status != HelmStatus::kUninstalling || record.description == kRunningHooks) return false;
  return record.description == kRemovingObjects ||
         std::ranges::all_of(record.contents.hooks, [](const Hook& hook) {
           return !hook.Serves("pre-delete") || hook.phase == "Succeeded";
         });
}

void AddHooks(Composition& composition, const Record& record, const helm::Documents& documents) {
  const bool passed = HavePreDeleteHooksPassed(record);
  std::size_t candidates = 0;
  for (std::size_t i = 0; i < std::min(record.contents.hooks.size(), documents.hooks.size()); ++i) {
    const DeleteHook hook{record.contents.hooks[i], documents.hooks[i]};
    AddCandidates(composition, hook.hook, hook.manifest, candidates);
    if (composition.uninstalled) continue;
    if (hook.hook.Serves("pre-delete") && !passed) composition.pre_delete.push_back(hook);
    if (hook.hook.Serves("post-delete")) composition.post_delete.push_back(hook);
  }
}

absl::Status AddShared(operations::Context& context, Composition& composition) {
  if (!context.in_agent()) {
    // Marks settle the rest, and reading every record of a cluster takes a while.
    const bool far_reaching = std::ranges::any_of(composition.parts, [&](const Part& part) {
      return IsCrd(part.ref) || (part.source != Source::kManifest && part.source != Source::kHome &&
                                 (part.ref.ns != composition.release.ns || !IsBuiltInGroup(part.ref.group)));
    });
    absl::Status read = context.inventory.RefreshNamespace(far_reaching ? "" : composition.release.ns);
    if (absl::IsPermissionDenied(read)) read = context.inventory.RefreshNamespace(composition.release.ns);
    BELAY_RETURN_IF_ERROR(read);
  }
  for (const auto known = context.inventory.AllKnown(); const auto& other : *known) {
    const Revision* newest = other->Newest();
    if (other->key == composition.release || newest == nullptr ||
        newest->record.status == HelmStatus::kUninstalled) {
      continue;
    }
    const std::string who = "release " + ToString(other->key);
    Composition theirs{.release = other->key};
    AddListed(theirs, newest->record.contents);
    for (const Part& part : theirs.parts) composition.shared.emplace(part.ref, who);
    for (const Sighting& made : other->ledger.made_by_hooks) composition.shared.emplace(made.ref, who);
  }
  return absl::OkStatus();
}

}  // namespace

void AddClaimPrefixes(Composition& composition, const std::string& ns, const json& stateful_set) {
  for (const json& claim : At(stateful_set, "/spec/volumeClaimTemplates")) {
    const std::string prefix =
        Text(claim, "/metadata/name") + "-" + Text(stateful_set, "/metadata/name") + "-";
    composition.claim_prefixes.push_back({"", "PersistentVolumeClaim", ns, prefix});
  }
}

void AddJournaledParts(Composition& composition, const Release& release) {
  for (const Sighting& made : release.ledger.made_by_hooks)
    composition.parts.push_back({made.ref, Source::kMadeByHook, made.uid});
  if (release.removal) Append(composition.parts, Transformed(release.removal->traced, PartOf));
}

absl::StatusOr<Composition> Compose(operations::Context& context, const operations::Caller& caller,
                                    const Release& release) {
  const Revision* last = core::LastRevision(release);
  if (last == nullptr) return FailedPrecondition("none of its records can be read");
  const bool live = last->presence == Presence::kLive;
  BELAY_ASSIGN_OR_RETURN(const helm::Secret secret,
                         live ? operations::ReadRecord(caller.client, last->record)
                              : context.inventory.ReadCopy(release.key, last->body_id));
  BELAY_ASSIGN_OR_RETURN(const Record record, live ? last->record : helm::DecodeRecord(secret));
  BELAY_ASSIGN_OR_RETURN(const helm::Documents documents, helm::ReadDocuments(secret));

  Composition composition{
      .release = release.key, .installed = Time::max(), .first_installed = Time::max(), .writers = {"helm"}};
  if (live ? record.status == HelmStatus::kUninstalled : release.removal.has_value()) {
    composition.uninstalled = release.changed;
  }
  AddListed(composition, record.contents);
  for (const Revision& revision : release.revisions) {
    if (revision.body_id.empty()) continue;
    composition.first_installed = std::min(composition.first_installed, InstallTime(revision.record));
    if (revision.record.install != record.install) continue;
    composition.installed = std::min(composition.installed, InstallTime(revision.record));
    // An upgrade that failed has pruned nothing.
    if (&revision != last && &revision == release.LastGood())
      AddListed(composition, revision.record.contents);
  }
  AddDetails(composition, documents.manifest);
  AddHooks(composition, record, documents);
  AddJournaledParts(composition, release);
  composition.parts.push_back({{"", "Namespace", "", release.key.ns}, Source::kHome});

  if (live) {
    BELAY_ASSIGN_OR_RETURN(const json stored,
                           caller.client.GetMetadata(runtime::RecordTarget(release.key, record.revision)));
    for (const json& entry : At(stored, "/metadata/managedFields"))
      composition.writers.insert(Text(entry, "/manager"));
  }
  BELAY_RETURN_IF_ERROR(AddShared(context, composition));
  return composition;
}

}  // namespace belay::teardown
