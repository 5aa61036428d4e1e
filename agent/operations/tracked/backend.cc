// Removes a tracked release in order, between its engine's pre-delete hooks and the engine's own deletes.
#include <absl/strings/str_split.h>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/consent.h"
#include "agent/core/teardown.h"
#include "agent/core/tracked.h"
#include "agent/kube/object.h"
#include "agent/operations/permit.h"
#include "agent/operations/teardown/draft.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

using teardown::Reader;

constexpr Seconds kHookPollInterval{1};
constexpr const char* kOwnHook = "belay.dev/hook";

std::set<ObjectRef> EverListed(const Release& release) {
  std::set<ObjectRef> refs;
  for (const ManifestObject& object : release.tracking->objects) refs.insert(object.ref);
  for (const DataObject& data : release.ledger.data) {
    // Nothing but the present list ties a CRD to the release.
    if (IsListed(data.origin) && !IsCrd(data.ref)) refs.insert(data.ref);
  }
  return refs;
}

// Marks settle whose an object is, except for a CRD, and for a Namespace that several releases list.
void AddShared(const Context& context, teardown::Composition& composition) {
  for (const auto known = context.inventory.AllKnown(); const auto& other : *known) {
    if (other->key == composition.release || !other->HasRecords()) continue;
    teardown::AddSharedData(composition, *other);
    Contents theirs;
    if (other->Newest() != nullptr) theirs = other->Newest()->record.contents;
    if (other->tracking) theirs = {other->tracking->objects};
    Append(theirs.objects, theirs.crds);
    for (const ManifestObject& object : theirs.objects) {
      if (IsCrd(object.ref) || IsNamespace(object.ref))
        composition.shared.emplace(object.ref, "release " + ToString(other->key));
    }
  }
}

class TrackedBackend final : public teardown::TeardownBackend {
 public:
  using TeardownBackend::TeardownBackend;

  absl::StatusOr<teardown::Composition> Compose() override {
    const std::optional<core::Consent> consent = core::UninstallConsent(snapshot_);
    const bool by_person = !caller_.automatic || core::DataRemoval(snapshot_) != nullptr ||
                           (consent && !consent->under_way && consent->authority.by_person());
    BELAY_ASSIGN_OR_RETURN(teardown::Composition composition,
                           ReadParts(tracking_.trusted || !caller_.automatic, by_person));
    if (snapshot_.desired.intent == Intent::kUnwanted) LeaveNamespaces(composition);
    return composition;
  }

  absl::Status Describe(teardown::Draft& draft, v1::Plan& plan) override {
    BELAY_ASSIGN_OR_RETURN(may_delete_, MayDelete());
    if (const auto refusal = may_delete_ ? Overreach(draft.plan) : Helplessness(draft.plan); !refusal.ok()) {
      Refuse(plan, refusal);
      return absl::OkStatus();
    }
    const std::string& engine = snapshot_.desired.engine;
    if (snapshot_.desired.working)
      AddStep(plan, fmt::format("wait for {}'s delete hooks", engine), "if one fails, the delete stops");
    std::string closing = release_.removal ? "" : "note that it is meant to be gone";
    if (release_.HasRecords())
      closing = fmt::format("let {} finish deleting {}", engine, snapshot_.desired.source);
    if (may_delete_) BELAY_RETURN_IF_ERROR(draft.Describe(plan, closing));
    if (!may_delete_ && !closing.empty()) AddStep(plan, closing);
    for (const ObjectRef& ref : namespaces_)
      plan.add_warnings(fmt::format("{} then deletes {}, with all that it holds.", engine, ref));
    return absl::OkStatus();
  }

  absl::Status Run(teardown::Draft& draft, Execution& execution) override {
    if (may_delete_) return TeardownBackend::Run(draft, execution);
    execution_ = &execution;
    execution.SetResult(
        fmt::format("nothing needs an order, so {} deletes it all", snapshot_.desired.engine));
    BELAY_RETURN_IF_ERROR(Open({}));
    return Close();
  }

  absl::Status Open(const std::vector<Sighting>& confirmed) override {
    if (!context_.in_agent()) {
      const Permit permit{
          .release = key_, .reason = "belay delete", .expires = Now() + deletion_.terms.timeout};
      BELAY_RETURN_IF_ERROR(Grant(context_, caller_, permit).status());
    }
    BELAY_RETURN_IF_ERROR(Authorize(confirmed));
    return tracking_.present ? AwaitHooks() : absl::OkStatus();
  }

  absl::Status CallOff() override {
    return release_.removal || caller_.automatic ? absl::OkStatus() : EndRemoval();
  }

  absl::Status Close() override {
    BELAY_RETURN_IF_ERROR(Decide(context_, key_, core::decision::HandOver{version_}));
    // The agent does this unasked, and tries again if it fails.
    if (context_.in_agent() || !tracking_.present) return absl::OkStatus();
    return tracker_.Prompt(tracking_, core::DataRemoval(context_.inventory.Get(key_)) != nullptr);
  }

  absl::Status Objection() const override {
    const Desired& desired = snapshot_.desired;
    if (!deletion_.checkpoint.is_null() && Text(deletion_.checkpoint, "/incarnation") != tracking_.install)
      return Refusal(v1::REASON_PLAN_CHANGED, "it was installed anew while the agent was down");
    // Leftovers too: the engine may have installed the release again.
    if (desired.intent == Intent::kUnknown) {
      return Refusal(v1::REASON_ENGINE_DISAGREES, "belay cannot tell whether {} would undo this: {}",
                     desired.engine, desired.why);
    }
    if (desired.intent == Intent::kWanted) {
      return Refusal(v1::REASON_ENGINE_DISAGREES, "{} still wants it, and would undo this. Delete {} first",
                     desired.engine, desired.source);
    }
    if (!caller_.automatic) return absl::OkStatus();
    if (desired.intent != Intent::kUnwanted)
      return Refusal(v1::REASON_ENGINE_DISAGREES, "{} means its objects to stay", desired.engine);
    if (core::UninstallConsent(snapshot_)) return absl::OkStatus();
    return Refusal(v1::REASON_DATA_AT_RISK,
                   "nobody has permitted its removal. To allow it, run: " + PermitCommand(key_));
  }

 private:
  // The parts are the listed objects that bear the release's marks, each by UID. Without `with_crds` it
  // leaves CRDs out, which no mark ties to it. What needs confirming in the engine is kept unless
  // `confirmed`.
  absl::StatusOr<teardown::Composition> ReadParts(bool with_crds, bool confirmed) const {
    BELAY_RETURN_IF_ERROR(context_.discovery.Refresh());
    const Reader reader(caller_.client, context_.discovery.Get());
    const std::set<ObjectRef> listed = EverListed(release_);
    const std::vector<ObjectRef> refs(listed.begin(), listed.end());
    const auto objects = InParallel(refs, [&](const ObjectRef& ref) { return reader.Get(ref); });

    // The engine's object can be made anew over running objects, so their age shows nothing.
    teardown::Composition composition{.release = key_};
    for (std::size_t index = 0; index < refs.size(); ++index) {
      const ObjectRef& ref = refs[index];
      if (!objects[index].ok() && reader.catalog().unavailable_groups.contains(ref.group)) continue;
      BELAY_RETURN_IF_ERROR(WithContext(objects[index].status(), "cannot read " + ToString(ref)));
      const json& object = *objects[index];
      const LiveObject live = kube::ToLiveObject(object, ref.group_kind());
      if (object.is_null()) {
        // The planner still needs to know which Services and workloads there were.
        composition.parts.push_back({.ref = ref, .uid = teardown::kGoneUid});
        continue;
      }
      const Marks marks = tracker_.ReadMarks(tracking_, object, ref.group_kind());
      if (!IsCrd(ref) && !marks.tracked) composition.parts.push_back({ref, teardown::Source::kUntracked});
      // The engine leaves an object that has an owner to the garbage collector.
      if (IsCrd(ref) ? !with_crds : !marks.tracked || !live.owners.empty()) continue;
      composition.parts.push_back(
          {.ref = ref, .uid = live.uid, .keep = marks.kept || (marks.needs_person && !confirmed)});
      if (ref.group == "apps" && ref.kind == "StatefulSet") AddClaimPrefixes(composition, ref.ns, object);
    }
    std::set<std::string> namespaces;
    for (const teardown::Part& part : composition.parts) {
      if (!part.ref.ns.empty()) namespaces.insert(part.ref.ns);
    }
    if (!namespaces.empty())
      BELAY_RETURN_IF_ERROR(RefreshLedgers(context_, namespaces.size() == 1 ? *namespaces.begin() : ""));
    AddUnlistedClaims(composition, context_.inventory.Known(key_)->ledger);
    AddJournaledParts(composition, release_);
    AddShared(context_, composition);
    return composition;
  }

  absl::StatusOr<bool> MayDelete() const {
    if (!caller_.automatic) return true;
    const Caller itself{.name = "belay", .client = context_.client};
    absl::Status status = Require(context_, itself, {"delete", "*", "*"});
    if (status.ok() || absl::IsPermissionDenied(status)) return status.ok();
    return status;
  }

  // An agent that may not delete can still let the engine go ahead where no order could make a difference.
  absl::Status Helplessness(const teardown::Plan& plan) const {
    std::vector<ObjectRef> delicate;
    const auto add = [&](const teardown::Item& item, bool beyond_engine) {
      if (beyond_engine || teardown::HasCustomFinalizer(item.found.object) || item.found.fails_closed)
        delicate.push_back(item.ref());
    };
    for (const teardown::Item& item : plan.deletes()) add(item, !item.listed || IsCrd(item.ref()));
    for (const teardown::Item& item : plan.awaited()) add(item, false);
    if (delicate.empty()) return absl::OkStatus();
    return Refusal(v1::REASON_TEARDOWN_BLOCKED,
                   "{} must go in order, and the agent may not delete objects. Turn on the chart's "
                   "features.unattended, or run: belay delete {} -n {}",
                   NameSome(delicate), key_.name, key_.ns);
  }

  // A permit is for the release. It says nothing of users' resources, and lends no tenant the agent's rights.
  absl::Status Overreach(const teardown::Plan& plan) const {
    if (!caller_.automatic || snapshot_.settings.teardown.unattended.value_or(false)) return absl::OkStatus();
    std::vector<ObjectRef> beyond;
    for (const teardown::Item& item : plan.deletes()) {
      const bool others = item.stage == teardown::Stage::kDependants || !tracking_.trusted;
      if (others && !item.listed) beyond.push_back(item.ref());
    }
    if (beyond.empty()) return absl::OkStatus();
    return Refusal(v1::REASON_DATA_AT_RISK,
                   "{} would have to go too, which {} does not list. Set teardown.unattended in a "
                   "ReleasePolicy, or run: belay delete {} -n {}",
                   NameSome(beyond), snapshot_.desired.source, key_.name, key_.ns);
  }

  json Checkpoint() const override { return {{"incarnation", tracking_.install}}; }

  // What must end before any object goes, other than belay's own hook. Empty when nothing. An engine whose
  // cache lacks a hook that it has just made can take that for done, so the hooks themselves are read too.
  absl::StatusOr<std::string> AwaitedByEngine() const {
    const ReleaseSnapshot snapshot = context_.inventory.GetWithFreshIntent(key_);
    if (snapshot.desired.intent == Intent::kUnknown) return snapshot.desired.why;
    const bool working = snapshot.desired.working;
    if (!working && core::IsHandedOver(*snapshot.release)) return "";

    const Reader reader(context_.client, context_.discovery.Get());
    std::set<std::pair<GroupKind, std::string>> places = {{{"batch", "Job"}, ""}};
    for (const ManifestObject& object : tracking_.objects) {
      if (!object.ref.ns.empty()) places.insert({{"", "Pod"}, object.ref.ns});
    }
    bool has_own_hook = false;
    for (const auto& [kind, ns] : places) {
      BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader.TargetOf({kind.group, kind.kind, ns, ""}));
      BELAY_ASSIGN_OR_RETURN(const std::vector<json> items,
                             kube::ListAll(context_.client, target, {.metadata_only = true}));
      for (const json& item : items) {
        const Marks marks = tracker_.ReadMarks(tracking_, item, kind);
        const LiveObject hook = kube::ToLiveObject(item, kind);
        if (!marks.tracked || !marks.delete_hook || !hook.owners.empty()) continue;
        if (!working && (!marks.delete_only || hook.allow_delete || hook.created < tracking_.created))
          continue;
        if (!kube::Annotation(item, kOwnHook).empty()) {
          has_own_hook = true;
          continue;
        }
        BELAY_ASSIGN_OR_RETURN(const json whole, reader.Get(hook.ref));
        if (Text(whole, "/status/phase") == "Succeeded" || kube::HasCondition(whole, "Complete")) continue;
        return fmt::format("the delete hook {} has not succeeded{}", hook.ref,
                           working ? "" : ". To go on without it, annotate it belay.dev/allow-delete=true");
      }
    }
    return has_own_hook || !working ? "" : snapshot.desired.why;
  }

  // The engine runs the delete hooks, and one that fails is a veto.
  absl::Status AwaitHooks() {
    if (!context_.in_agent() && snapshot_.desired.working)
      BELAY_RETURN_IF_ERROR(tracker_.Prompt(tracking_, false));
    const Time deadline = Now() + deletion_.terms.timeout;
    for (std::string said;;) {
      BELAY_ASSIGN_OR_RETURN(const std::string awaited, AwaitedByEngine());
      if (awaited.empty()) return absl::OkStatus();
      if (Now() >= deadline) return Refusal(v1::REASON_TEARDOWN_BLOCKED, "the time ran out: " + awaited);
      if (std::exchange(said, awaited) != awaited) execution_->Say("waiting: " + awaited);
      if (!Pause(kHookPollInterval, execution_->stop()))
        return absl::CancelledError("stopped before the first removal");
    }
  }

  // The guard cannot tell belay's delete of a Namespace from the engine's, so it lets none through till the
  // end.
  void LeaveNamespaces(teardown::Composition& composition) {
    namespaces_.clear();
    for (const teardown::Part& part : composition.parts) {
      if (IsNamespace(part.ref) && part.source == teardown::Source::kManifest && !part.keep &&
          part.uid != teardown::kGoneUid)
        namespaces_.push_back(part.ref);
    }
    for (const ObjectRef& ref : namespaces_) composition.shared.emplace(ref, snapshot_.desired.engine);
    std::erase_if(composition.parts,
                  [&](const teardown::Part& part) { return Contains(namespaces_, part.ref); });
  }

  const Tracking& tracking_ = *release_.tracking;
  const runtime::Tracker& tracker_ = *context_.inventory.TrackerOf(release_);
  bool may_delete_ = true;
  std::vector<ObjectRef> namespaces_;  // Those that are left to the engine.
};

}  // namespace

std::unique_ptr<teardown::TeardownBackend> MakeTrackedBackend(const teardown::Deletion& deletion) {
  return std::make_unique<TrackedBackend>(deletion);
}

absl::Status RequireOwnAccount(Context& context, const Caller& caller, const ReleaseKey& key) {
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  const runtime::Tracker* tracker = context.inventory.TrackerOf(*release);
  const std::vector<std::string> parts = absl::StrSplit(caller.identity ? caller.identity->user : "", ':');
  if (tracker != nullptr && parts.size() == 4 && parts[0] == "system" && parts[1] == "serviceaccount") {
    const absl::StatusOr<json> account =
        context.client.GetMetadata({"", "v1", "serviceaccounts", parts[2], parts[3]});
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(account.status()));
    if (account.ok() && tracker->ReadMarks(*release->tracking, *account, {"", "ServiceAccount"}).own)
      return absl::OkStatus();
  }
  return Refusal(v1::REASON_FORBIDDEN, "{} is no ServiceAccount of a release {} that belay knows",
                 caller.name, key);
}

}  // namespace belay::operations
