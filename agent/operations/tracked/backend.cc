// Removes a tracked release in order, between its engine's pre-delete hooks and the engine's own deletes.
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/consent.h"
#include "agent/core/teardown.h"
#include "agent/kube/object.h"
#include "agent/operations/permit.h"
#include "agent/operations/teardown/executor.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

using nlohmann::json;

constexpr Seconds kHookPollInterval{1};

class TrackedBackend final : public teardown::TeardownBackend {
 public:
  using TeardownBackend::TeardownBackend;

  absl::StatusOr<teardown::Composition> Compose() override {
    const std::optional<core::Consent> consent = core::UninstallConsent(snapshot_);
    const bool by_person = !caller_.automatic || core::DataRemoval(snapshot_) != nullptr ||
                           (consent && !consent->under_way && consent->authority.by_person());
    BELAY_ASSIGN_OR_RETURN(
        teardown::Composition composition,
        ComposeTracked(context_, caller_, release_, tracking_.trusted || !caller_.automatic, by_person));
    if (snapshot_.desired.intent == Intent::kUnwanted) LeaveNamespaces(composition);
    return composition;
  }

  absl::Status Describe(teardown::Executor& executor, v1::Plan& plan) override {
    BELAY_ASSIGN_OR_RETURN(may_delete_, MayDelete());
    if (const absl::Status refusal = may_delete_ ? Overreach(executor.plan()) : Helplessness(executor.plan());
        !refusal.ok()) {
      *plan.mutable_refusal() = ToFailure(refusal);
      return absl::OkStatus();
    }
    const std::string& engine = snapshot_.desired.engine;
    if (snapshot_.desired.working)
      AddStep(plan, fmt::format("wait for {}'s delete hooks", engine), "if one fails, the delete stops");
    std::vector<v1::Step> closing;
    if (release_.HasRecords()) {
      closing.emplace_back().set_what(
          fmt::format("let {} finish deleting {}", engine, snapshot_.desired.source));
    } else if (!release_.removal) {
      closing.emplace_back().set_what("note that it is meant to be gone");
    }
    if (may_delete_) {
      BELAY_RETURN_IF_ERROR(executor.Describe(plan, closing));
    } else {
      plan.mutable_steps()->Add(closing.begin(), closing.end());
    }
    for (const ObjectRef& ref : namespaces_)
      plan.add_warnings(fmt::format("{} then deletes {}, with all that it holds.", engine, ref));
    return absl::OkStatus();
  }

  absl::Status Run(teardown::Executor& executor, Execution& execution) override {
    if (may_delete_) return TeardownBackend::Run(executor, execution);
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
    if (context_.in_agent()) BELAY_RETURN_IF_ERROR(context_.settle_guard());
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
    if (!deletion_.checkpoint.is_null() &&
        kube::Text(deletion_.checkpoint, "/incarnation") != tracking_.install)
      return Refusal(v1::REASON_PLAN_CHANGED, "it was installed anew while the agent was down");
    if (release_.HasRecords() && desired.intent == Intent::kUnknown) {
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
  absl::StatusOr<bool> MayDelete() const {
    if (!caller_.automatic) return true;
    absl::Status status =
        Require(context_, {.name = "belay", .client = context_.client}, {"delete", "*", "*"});
    if (status.ok() || absl::IsPermissionDenied(status)) return status.ok();
    return status;
  }

  // An agent that may not delete can still let the engine go ahead where no order could make a difference.
  absl::Status Helplessness(const teardown::Plan& plan) const {
    std::vector<ObjectRef> delicate;
    for (const teardown::Wave& wave : plan.waves) {
      for (const auto* items : {&wave.deletes, &wave.awaited}) {
        for (const teardown::Item& item : *items) {
          const LiveObject& object = item.found.object;
          const bool beyond_engine = items == &wave.deletes && (!item.listed || IsCrd(object.ref));
          if (beyond_engine || teardown::HasCustomFinalizer(object) || item.found.fails_closed)
            delicate.push_back(object.ref);
        }
      }
    }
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

  // The engine runs the delete hooks, and one that fails is a veto.
  absl::Status AwaitHooks() {
    if (!context_.in_agent() && snapshot_.desired.working)
      BELAY_RETURN_IF_ERROR(tracker_.Prompt(tracking_, false));
    const Time deadline = Now() + deletion_.terms.timeout;
    for (std::string said;;) {
      BELAY_ASSIGN_OR_RETURN(const std::string awaited, AwaitedByEngine(context_, release_));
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
          part.uid != kGoneUid)
        namespaces_.push_back(part.ref);
    }
    for (const ObjectRef& ref : namespaces_) composition.shared.emplace(ref, snapshot_.desired.engine);
    std::erase_if(composition.parts,
                  [&](const teardown::Part& part) { return std::ranges::count(namespaces_, part.ref) > 0; });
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
    if (!account.ok() && !absl::IsNotFound(account.status())) return account.status();
    if (account.ok() && tracker->ReadMarks(*release->tracking, *account, {"", "ServiceAccount"}).own)
      return absl::OkStatus();
  }
  return Refusal(v1::REASON_FORBIDDEN, "{} is no ServiceAccount of a release {} that belay knows",
                 caller.name, key);
}

}  // namespace belay::operations
