#include "agent/operations/teardown/draft.h"

#include <absl/strings/match.h>
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/crd_installers.h"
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
void AddDetails(Composition& composition, const std::string& manifest, const std::string& default_ns) {
  for (const std::string_view text : helm::SplitManifest(manifest)) {
    if (text.find("resource-policy") == std::string_view::npos &&
        text.find("volumeClaimTemplates") == std::string_view::npos) {
      continue;
    }
    for (const json& object : helm::DocumentToJson(text).value_or(std::vector<json>())) {
      const LiveObject listed = kube::ToLiveObject(object, {"", Text(object, "/kind")});
      const std::string& ns = listed.ref.ns.empty() ? default_ns : listed.ref.ns;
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

// The revisions that the ledger has not taken in, such as those journaled in format 1.
void AddEarlierRevisions(const operations::Context& context, Composition& composition, const Release& release,
                         const Record& last) {
  for (const Revision& revision : std::views::reverse(release.revisions)) {
    const Record& record = revision.record;
    if (revision.in_ledger || record.install != last.install || record.revision == last.revision) continue;
    if (record.contents != Contents{} || revision.body_id.empty()) {
      AddFormerParts(composition, record.contents);
      continue;
    }
    const absl::StatusOr<helm::Secret> copy = context.inventory.ReadCopy(release.key, revision.body_id);
    const absl::StatusOr<Record> whole = copy.ok() ? helm::DecodeRecord(*copy) : copy.status();
    if (whole.ok()) {
      AddFormerParts(composition, whole->contents);
    } else {
      composition.warnings.push_back(fmt::format("what only revision {} listed may remain: {}",
                                                 record.revision, Message(whole.status())));
    }
  }
}

// What the agent's watches would have told it: the other releases, and then the ledgers.
absl::Status ReadWithoutAgent(operations::Context& context, Composition listed, const Record& record) {
  const ReleaseKey& key = listed.release;
  AddLedgerParts(listed, context.inventory.Known(key)->ledger);
  // Marks settle the rest, and reading every record of a cluster takes a while.
  const bool far_reaching = record.has_subcharts || std::ranges::any_of(listed.parts, [&](const Part& part) {
                              const bool custom = !IsBuiltInGroup(part.ref.group);
                              if (part.source != Source::kManifest) return part.ref.ns != key.ns || custom;
                              return IsCrd(part.ref) || (!part.ref.ns.empty() && part.ref.ns != key.ns);
                            });
  std::string scope = far_reaching ? "" : key.ns;
  absl::Status read = context.inventory.RefreshNamespace(scope);
  if (absl::IsPermissionDenied(read)) {
    scope = key.ns;
    read = context.inventory.RefreshNamespace(scope);
  }
  BELAY_RETURN_IF_ERROR(read);
  BELAY_RETURN_IF_ERROR(RefreshLedgers(context, scope));
  return context.inventory.Refresh(key);
}

void AddShared(const operations::Context& context, Composition& composition, const Record& record) {
  for (const auto known = context.inventory.AllKnown(); const auto& other : *known) {
    if (other->key == composition.release || !other->IsInstalled()) continue;
    AddSharedData(composition, *other);
    Composition theirs{.release = other->key};
    for (const Revision* revision : {other->Newest(), other->Deployed()}) {
      if (revision != nullptr) AddListed(theirs, revision->record.contents);
    }
    // Its subcharts found their CRDs there already, so nothing else shows that it needs them.
    if (other->Newest() != nullptr && other->Newest()->record.has_subcharts &&
        other->Newest()->record.chart == record.chart) {
      Append(theirs.parts, Filtered(composition.parts, [](const Part& part) {
               return part.source == Source::kCrdFolder && !part.uid.empty();
             }));
    }
    const std::string who = "release " + ToString(other->key);
    for (const Part& part : theirs.parts) composition.shared.emplace(part.ref, who);
    for (const Sighting& made : other->ledger.made_by_hooks) composition.shared.emplace(made.ref, who);
  }
}

// An install that fails before its first record leaves its CRDs to whichever release comes next. That one has
// no word of their group, while an operator's RBAC rules name it.
void AddRivals(const operations::Context& context, Composition& composition, const std::string& manifest) {
  const std::shared_ptr<const LiveData> live = context.inventory.live_data();
  const auto known = context.inventory.AllKnown();
  for (const Part& part : composition.parts) {
    const LiveCrd* crd = part.source == Source::kCrdFolder ? live->FindCrd(part.ref.name) : nullptr;
    if (crd == nullptr) continue;
    if (crd->rival && crd->rival != composition.release) composition.rivals.emplace(part.ref, *crd->rival);
    if (part.uid.empty() || absl::StrContains(manifest, part.ref.name.substr(part.ref.name.find('.') + 1)))
      continue;
    for (const auto& other : *known) {
      if (other->key != composition.release && core::MayHaveFoundInPlace(*other, *crd))
        composition.rivals.emplace(part.ref, other->key);
    }
  }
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
    if (!revision.record.manager.empty()) composition.writers.insert(revision.record.manager);
    // An upgrade that failed has pruned nothing.
    if (&revision != last && (&revision == release.LastGood() || &revision == release.Deployed()))
      AddListed(composition, revision.record.contents);
  }
  AddDetails(composition, documents.manifest, record.objects_ns());
  AddHooks(composition, record, documents);
  AddJournaledParts(composition, release);
  if (!context.in_agent()) BELAY_RETURN_IF_ERROR(ReadWithoutAgent(context, composition, record));
  const std::shared_ptr<const Release> current = context.inventory.Known(release.key);
  composition.other_mark = current->other_mark;
  AddLedgerParts(composition, current->ledger);
  AddEarlierRevisions(context, composition, *current, record);
  if (!composition.mark().ns.empty())
    composition.parts.push_back({{"", "Namespace", "", composition.mark().ns}, Source::kHome});

  if (live) {
    BELAY_ASSIGN_OR_RETURN(const json stored,
                           caller.client.GetMetadata(runtime::RecordTarget(release.key, record.revision)));
    for (const json& entry : At(stored, "/metadata/managedFields"))
      composition.writers.insert(Text(entry, "/manager"));
  }
  AddShared(context, composition, record);
  AddRivals(context, composition, documents.manifest);
  return composition;
}

}  // namespace belay::teardown
