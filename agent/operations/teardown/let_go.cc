#include "agent/operations/teardown/let_go.h"

#include <absl/strings/match.h>

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/core/ledger.h"
#include "agent/core/left_data.h"
#include "agent/core/marks.h"
#include "agent/kube/conflict.h"
#include "agent/operations/records.h"
#include "agent/operations/teardown/draft.h"

namespace belay::operations {
namespace {

constexpr std::size_t kLongestHelmName = 53;
// Tells the marks that a hand-over wrote from those that someone else did.
constexpr const char* kHandedOver = "belay.dev/handed-over";

// What Helm and Kubernetes ask of the names, beyond runtime::IsReleaseName.
bool CanBeInstalled(const ReleaseKey& key) {
  const auto has = [&](const char* text) { return absl::StrContains(key.name, text); };
  return key.name.size() <= kLongestHelmName && !has("..") && !has(".-") && !has("-.") &&
         !absl::StrContains(key.ns, ".");
}

class LetGo final : public ReleaseAction<v1::LetGoSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_RETURN_IF_ERROR(Require(context_, caller_, {"delete", "", "secrets", key_.ns}));
    BELAY_ASSIGN_OR_RETURN(snapshot_, ReadKnown(context_, key_));
    const Release& release = *snapshot_.release;
    v1::Plan plan;
    plan.set_summary(fmt::format("let go of {}: Helm forgets it, and its objects go on running", key_));
    if (spec_.has_to()) {
      BELAY_RETURN_IF_ERROR(ReadHeir());
      plan.set_summary(
          heir_ == own_
              ? fmt::format("give {} back the objects that no other release has adopted", key_)
              : fmt::format("let go of {}: Helm forgets it, and its objects pass to {}", key_, heir_));
      if (const absl::Status refusal = Objection(); !refusal.ok()) return Refuse(plan, refusal);
      BELAY_RETURN_IF_ERROR(PlanHandOver(plan));
      if (heir_ == own_ && handed_.empty() && release.HasRecords())
        return InvalidArgument(
            "a release cannot hand its objects to itself, and no hand-over is left to undo");
      if (heir_ == own_) return plan;
    }
    for (const Revision& revision : release.revisions | std::views::filter(HasSecret)) {
      AddStep(plan, fmt::format("delete the record of revision {}", revision.record.revision),
              "the journal keeps a copy");
    }
    if (!release.HasRecords() && !release.removal)
      AddStep(plan, "note that its records are meant to be gone");
    if (const Desired& desired = snapshot_.desired; desired.successor && !spec_.has_to()) {
      plan.add_warnings(
          fmt::format("{} then installs {}, which renders its random values anew. That can change passwords.",
                      desired.engine, *desired.successor));
    }
    if (release.Status() == HelmStatus::kUninstalling) {
      plan.add_warnings(
          "An uninstall has begun, and a delete hook that it started can still run. `belay recover` stops "
          "it.");
    }
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    // Before the records go, so that whoever comes after an interruption still finds the objects by them.
    for (const LiveObject& object : handed_) {
      if (execution.stop().stop_requested())
        return absl::CancelledError("stopped; the same command goes on from here");
      BELAY_RETURN_IF_ERROR(Mark(object));
      execution.Say(fmt::format("marked {} as {}'s", object.ref, heir_));
    }
    if (!spec_.has_to() || heir_ != own_) BELAY_RETURN_IF_ERROR(ForgetRecords(execution));
    execution.SetResult(Result());
    return context_.inventory.Refresh(key_);
  }

 private:
  absl::Status ForgetRecords(Execution& execution) {
    BELAY_RETURN_IF_ERROR(
        Decide(context_, key_,
               core::decision::Authorize{core::VersionOf(*snapshot_.release),
                                         Authority{Authority::Kind::kLetGo, spec_.reason()}, caller_.name}));
    // Oldest first, so that an interruption leaves the release as Helm last had it.
    for (const Revision& revision : snapshot_.release->revisions | std::views::filter(HasSecret)) {
      BELAY_RETURN_IF_ERROR(DeleteRecord(caller_.client, revision.record));
      execution.Say(fmt::format("deleted the record of revision {}", revision.record.revision));
    }
    return absl::OkStatus();
  }

  std::string Result() const {
    if (!spec_.has_to()) return fmt::format("Helm has forgotten {}; its objects are untouched", key_);
    if (tracked_heir_)
      return fmt::format("Helm has forgotten {}; its objects belong to {} alone", key_,
                         tracked_heir_->tracking->source.ref);
    if (heir_ != own_)
      return fmt::format("Helm has forgotten {}; an install or upgrade of {} adopts its objects", key_,
                         heir_);
    std::string result = fmt::format("{} has its objects back", key_);
    if (const Revision* good = snapshot_.release->LastGood();
        good != nullptr && !snapshot_.release->HasRecords())
      result += fmt::format(". To restore its record, run: belay rollback {} {} -n {}", key_.name,
                            good->record.revision, key_.ns);
    return result;
  }

  absl::Status ReadHeir() {
    BELAY_RETURN_IF_ERROR(RefreshLedgers(context_, key_.ns));
    own_ = context_.inventory.Known(key_)->mark();
    heir_ = {
        spec_.to().namespace_().empty() ? core::MarkAskedFor(*snapshot_.release).ns : spec_.to().namespace_(),
        spec_.to().name()};
    BELAY_RETURN_IF_ERROR(RequireReadable(context_, caller_, heir_));
    if (auto heir = context_.inventory.Known(heir_); !heir->tracking && !CanBeInstalled(heir_)) {
      return InvalidArgument(
          "{} is not valid: Helm takes a DNS name of up to {} characters, in a namespace with no dots", heir_,
          kLongestHelmName);
    }
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(heir_));
    if (auto heir = context_.inventory.Known(heir_); heir->tracking && heir->HasRecords())
      tracked_heir_ = std::move(heir);
    return absl::OkStatus();
  }

  absl::Status Objection() const {
    const Release& release = *snapshot_.release;
    // With records, the release would go on fighting the engine for the objects.
    if (tracked_heir_ && release.IsInstalled()) {
      return Refusal(v1::REASON_ENGINE_DISAGREES,
                     "{} is the name of {}, which does not adopt objects by Helm's marks. Have it sync them, "
                     "and run first: belay let-go {} -n {}",
                     heir_, tracked_heir_->tracking->source.ref, key_.name, key_.ns);
    }
    if (tracked_heir_ && tracked_heir_->level < release.level && !core::DataStillGuarded(snapshot_).empty())
      return Refusal(v1::REASON_DATA_AT_RISK, "{} is not Protected, so the data would not be guarded", heir_);
    if (heir_.ns == kSystemNamespace && key_.ns != kSystemNamespace)
      return Refusal(v1::REASON_DATA_AT_RISK, "belay guards no release in {}", heir_.ns);
    if (core::LastRevision(release) == nullptr)
      return Refusal(v1::REASON_RELEASE_STUCK,
                     "none of its records can be read, so nothing says what it consists of");
    if (IsPending(release.Status())) {
      if (const std::vector<std::string> signs = context_.find_helm_processes(key_); !signs.empty())
        return Refusal(v1::REASON_RELEASE_STUCK, "its writer shows signs of life: " + signs.front());
    }
    return absl::OkStatus();
  }

  std::string HandOverTo(const ReleaseKey& heir) const { return fmt::format("from {} to {}", key_, heir); }

  // Whether an earlier let-go gave it to a release that has never listed it, perhaps by a mistyped name.
  bool AwaitsAdoption(const LiveObject& live) {
    if (!live.mark) return false;
    const ReleaseKey& other = *live.mark;
    const absl::StatusOr<kube::Target> target = reader_.TargetOf(live.ref);
    const absl::StatusOr<json> object = target.ok() ? caller_.client.GetMetadata(*target) : target.status();
    if (TextMap(object.value_or(json()), "/metadata/annotations")[kHandedOver] != HandOverTo(other))
      return false;
    const auto [listed, is_new] = listings_.try_emplace(other);
    const ReleaseKey owner = context_.inventory.MarkedBy(other)->key;
    if (is_new && RequireReadable(context_, caller_, owner).ok() && context_.inventory.Refresh(owner).ok())
      listed->second = core::ObjectsListed(*context_.inventory.Known(owner));
    return listed->second && !listed->second->Contains(live.ref);
  }

  absl::Status PlanHandOver(v1::Plan& plan) {
    BELAY_ASSIGN_OR_RETURN(const teardown::Composition composition,
                           teardown::Compose(context_, caller_, *snapshot_.release));
    BELAY_RETURN_IF_ERROR(context_.discovery.Refresh());
    reader_ = {caller_.client, context_.discovery.Get()};
    std::set<ObjectRef> listed;
    for (const teardown::Part& part : composition.parts) {
      if (part.source <= teardown::Source::kCrdFolder) listed.insert(reader_.catalog().Scoped(part.ref));
    }
    const std::vector<ObjectRef> refs(listed.begin(), listed.end());
    const auto answers = InParallel(refs, [&](const ObjectRef& ref) { return reader_.Find(ref); });
    const std::shared_ptr<const Release> release = context_.inventory.Known(key_);
    Pin(plan, core::VersionOf(*snapshot_.release));
    for (std::size_t index = 0; index < refs.size(); ++index) {
      const ObjectRef& ref = refs[index];
      BELAY_RETURN_IF_ERROR(WithContext(answers[index].status(), "cannot read " + ToString(ref)));
      if (!*answers[index]) continue;
      const LiveObject& live = (*answers[index])->object;
      if (!live.mark || live.mark == heir_) continue;
      const bool data = IsDataKind(ref) || release->FindData(ref) != nullptr;
      if (live.mark != own_ && !AwaitsAdoption(live)) {
        AddChange(plan, ref, v1::ObjectChange::KIND_KEPT, data,
                  "it belongs to release " + ToString(*live.mark));
        continue;
      }
      if (tracked_heir_ && !core::EverListed(*tracked_heir_, ref)) {
        AddChange(plan, ref, v1::ObjectChange::KIND_KEPT, data, ToString(heir_) + " does not list it");
        continue;
      }
      BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader_.TargetOf(ref));
      BELAY_RETURN_IF_ERROR(
          Require(context_, caller_,
                  {"patch", ref.group, target.plural, IsNamespace(ref) ? ref.name : ref.ns, ref.name}));
      AddChange(plan, ref, v1::ObjectChange::KIND_CHANGED, data, "it passes to " + ToString(heir_));
      Pin(plan, live.uid);
      handed_.push_back(live);
    }
    for (const std::string& warning : composition.warnings) plan.add_warnings(warning);
    if (handed_.empty()) return absl::OkStatus();
    AddStep(plan, fmt::format("mark {} as {}'s", NameSome(Transformed(handed_, &LiveObject::ref)), heir_),
            tracked_heir_ ? "Helm's marks are what ties them to this release"
                          : "Helm adopts an object whose marks name the release that lists it");
    if (heir_ != own_ && !tracked_heir_) WarnOfAdoption(plan, *release);
    return absl::OkStatus();
  }

  void WarnOfAdoption(v1::Plan& plan, const Release& release) const {
    plan.add_warnings(fmt::format(
        "{} adopts only what its chart renders under the same name and namespace, and with the same "
        "selector. An "
        "install runs the chart's hooks and renders its random values anew, which can change passwords.",
        heir_));
    // Claims stay with this release until the other lists them, and marks alone guard the other data kinds.
    std::vector<ObjectRef> unguarded;
    for (const DataObject& data : release.ledger.data) {
      const bool marked =
          FindIf(handed_, [&](const LiveObject& each) { return SameObject(each.ref, data.ref); }) != nullptr;
      if (marked && !IsDataKind(data.ref) && data.MayExist()) unguarded.push_back(data.ref);
    }
    if (!unguarded.empty())
      plan.add_warnings(fmt::format("Until a revision of {} adopts them, these may not be guarded: {}.",
                                    heir_, NameSome(unguarded)));
  }

  absl::Status Mark(const LiveObject& object) const {
    BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader_.TargetOf(object.ref));
    // A controller's write to an object's status makes a conditional patch fail.
    return kube::RetryOnConflict([&]() -> absl::Status {
      BELAY_ASSIGN_OR_RETURN(const std::optional<teardown::Found> found, reader_.Find(object.ref));
      if (!found || found->object.mark == heir_) return absl::OkStatus();
      if (found->object.uid != object.uid || found->object.mark != object.mark)
        return Refusal(v1::REASON_PLAN_CHANGED, "someone has replaced or adopted {} meanwhile", object.ref);
      const json marks = {{"meta.helm.sh/release-name", heir_.name},
                          {"meta.helm.sh/release-namespace", heir_.ns},
                          {kHandedOver, heir_ == own_ ? json() : json(HandOverTo(heir_))}};
      const json metadata = {{"uid", object.uid},
                             {"resourceVersion", found->object.resource_version},
                             {"annotations", marks},
                             {"labels", {{"app.kubernetes.io/managed-by", "Helm"}}}};
      return WithContext(caller_.client.MergePatch(target, {{"metadata", metadata}}).status(),
                         "cannot mark " + ToString(object.ref));
    });
  }

  ReleaseSnapshot snapshot_;
  ReleaseKey own_;  // These two are as marks have them.
  ReleaseKey heir_;
  std::shared_ptr<const Release> tracked_heir_;  // Set when an engine's object has the heir's name.
  teardown::Reader reader_{caller_.client, nullptr};
  std::vector<LiveObject> handed_;
  std::map<ReleaseKey, std::optional<ObjectSet>> listings_;  // Of earlier heirs. Unset when unreadable.
};

}  // namespace

std::unique_ptr<Action> MakeLetGo(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::LetGoSpec& spec) {
  return std::make_unique<LetGo>(context, caller, std::move(key), spec);
}

}  // namespace belay::operations
