// Removes a tracked release in order, between its engine's pre-delete hooks and the engine's own deletes.
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>

#include "agent/base/status.h"
#include "agent/core/consent.h"
#include "agent/core/teardown.h"
#include "agent/core/tracked.h"
#include "agent/kube/object.h"
#include "agent/operations/teardown/executor.h"
#include "agent/operations/tracked/backend.h"
#include "agent/operations/tracked/objects.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

using nlohmann::json;

class Delete final : public Action {
 public:
  Delete(Context& context, const Caller& caller, ReleaseKey key, const v1::DeleteSpec& spec, json checkpoint)
      : context_(context),
        caller_(spec.from_hook() ? Caller{.name = caller.name, .client = context.client, .automatic = true}
                                 : caller),
        key_(std::move(key)),
        checkpoint_(std::move(checkpoint)) {
    if (!spec.from_hook()) spec_ = spec;
    *spec_.mutable_timeout() = spec.timeout();
  }

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_ASSIGN_OR_RETURN(snapshot_, ReadKnown(context_, key_));
    const Release& release = *snapshot_.release;
    if (!release.tracking)
      return Refusal(v1::REASON_PLAN_CHANGED, "Helm has installed a release of its name");
    BELAY_ASSIGN_OR_RETURN(const teardown::Terms terms,
                           teardown::TermsOf(spec_, snapshot_.settings.teardown));
    timeout_ = terms.timeout;
    if (context_.in_agent() && release.level != Level::kObserved)
      BELAY_RETURN_IF_ERROR(Require(context_, caller_, {"create", "belay.dev", "deletepermits", key_.ns}));

    v1::Plan plan;
    plan.set_summary(
        fmt::format("delete {}{}", release.HasRecords() ? "" : "what is left of ", ToString(key_)));
    absl::Status refusal = Objection();
    if (refusal.ok()) {
      const std::optional<core::Consent> consent = core::LeavingConsent(snapshot_);
      const bool by_person =
          !caller_.automatic || core::DataRemoval(snapshot_) != nullptr || (consent && consent->by_person);
      BELAY_ASSIGN_OR_RETURN(teardown::Composition composition,
                             ComposeTracked(context_, caller_, release,
                                            release.tracking->trusted || !caller_.automatic, by_person));
      if (snapshot_.desired.intent == Intent::kUnwanted) LeaveNamespaces(composition);
      executor_.emplace(context_, caller_, std::move(composition), terms);
      BELAY_RETURN_IF_ERROR(executor_->Prepare());
      BELAY_ASSIGN_OR_RETURN(may_delete_, MayDelete());
      refusal = may_delete_ ? Overreach() : Helplessness();
    }
    if (!refusal.ok()) {
      *plan.mutable_refusal() = ToFailure(refusal);
      return plan;
    }
    BELAY_RETURN_IF_ERROR(Describe(plan));
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    const auto backend =
        MakeTrackedBackend(context_, caller_, execution, snapshot_, spec_.reason(), timeout_);
    if (may_delete_) return executor_->Execute(execution, *backend, kube::At(checkpoint_, "/progress"));
    execution.SetResult(
        fmt::format("nothing needs an order, so {} deletes it all", snapshot_.desired.engine));
    BELAY_RETURN_IF_ERROR(backend->Open());
    return backend->Close();
  }

 private:
  absl::Status Objection() const {
    const Release& release = *snapshot_.release;
    const Desired& desired = snapshot_.desired;
    if (!checkpoint_.is_null() && kube::Text(checkpoint_, "/incarnation") != release.tracking->install)
      return Refusal(v1::REASON_PLAN_CHANGED, "it was installed anew while the agent was down");
    if (release.HasRecords() && desired.intent == Intent::kUnknown) {
      return Refusal(
          v1::REASON_ENGINE_DISAGREES,
          fmt::format("belay cannot tell whether {} would undo this: {}", desired.engine, desired.why));
    }
    if (desired.intent == Intent::kWanted) {
      return Refusal(v1::REASON_ENGINE_DISAGREES,
                     fmt::format("{} still wants it, and would undo this. Delete {} first", desired.engine,
                                 desired.source));
    }
    if (!caller_.automatic) return absl::OkStatus();
    if (desired.intent != Intent::kUnwanted)
      return Refusal(v1::REASON_ENGINE_DISAGREES,
                     fmt::format("{} means its objects to stay", desired.engine));
    if (core::LeavingConsent(snapshot_)) return absl::OkStatus();
    return Refusal(v1::REASON_DATA_AT_RISK,
                   "nobody has permitted its removal. To allow it, run: " + core::PermitCommand(key_));
  }

  absl::StatusOr<bool> MayDelete() const {
    if (!caller_.automatic) return true;
    absl::Status status =
        Require(context_, {.name = "belay", .client = context_.client}, {"delete", "*", "*"});
    if (status.ok() || absl::IsPermissionDenied(status)) return status.ok();
    return status;
  }

  // An agent that may not delete can still let the engine go ahead where no order could make a difference.
  absl::Status Helplessness() const {
    std::vector<ObjectRef> delicate;
    for (const teardown::Wave& wave : executor_->plan().waves) {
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
    return Refusal(
        v1::REASON_TEARDOWN_BLOCKED,
        fmt::format("{} must go in order, and the agent may not delete objects. Turn on the chart's "
                    "features.unattended, or run: belay delete {} -n {}",
                    teardown::NameSome(delicate), key_.name, key_.ns));
  }

  // A permit is for the release. It says nothing of users' resources, and lends no tenant the agent's rights.
  absl::Status Overreach() const {
    if (!caller_.automatic || snapshot_.settings.teardown.unattended.value_or(false)) return absl::OkStatus();
    std::vector<ObjectRef> beyond;
    for (const teardown::Wave& wave : executor_->plan().waves) {
      for (const teardown::Item& item : wave.deletes) {
        const bool others =
            wave.stage == teardown::Stage::kDependants || !snapshot_.release->tracking->trusted;
        if (others && !item.listed) beyond.push_back(item.found.object.ref);
      }
    }
    if (beyond.empty()) return absl::OkStatus();
    return Refusal(
        v1::REASON_DATA_AT_RISK,
        fmt::format("{} would have to go too, which {} does not list. Set teardown.unattended in a "
                    "ReleasePolicy, or run: belay delete {} -n {}",
                    teardown::NameSome(beyond), snapshot_.desired.source, key_.name, key_.ns));
  }

  absl::Status Describe(v1::Plan& plan) const {
    const Release& release = *snapshot_.release;
    const std::string& engine = snapshot_.desired.engine;
    if (snapshot_.desired.working)
      AddStep(plan, fmt::format("wait for {}'s delete hooks", engine), "if one fails, the delete stops");
    std::vector<v1::Step> closing;
    if (release.HasRecords()) {
      closing.emplace_back().set_what(
          fmt::format("let {} finish deleting {}", engine, snapshot_.desired.source));
    } else if (!release.removal) {
      closing.emplace_back().set_what("note that it is meant to be gone");
    }
    if (may_delete_) {
      BELAY_RETURN_IF_ERROR(executor_->Describe(plan, closing));
    } else {
      plan.mutable_steps()->Add(closing.begin(), closing.end());
    }
    for (const ObjectRef& ref : namespaces_)
      plan.add_warnings(fmt::format("{} then deletes {}, with all that it holds.", engine, ToString(ref)));
    return absl::OkStatus();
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

  Context& context_;
  const Caller caller_;
  const ReleaseKey key_;
  v1::DeleteSpec spec_;
  const json checkpoint_;
  ReleaseSnapshot snapshot_;
  Seconds timeout_{};
  bool may_delete_ = true;
  std::vector<ObjectRef> namespaces_;  // Those that are left to the engine.
  std::optional<teardown::Executor> executor_;
};

absl::StatusOr<bool> IsOwnAccount(Context& context, const Caller& caller, const Release& release) {
  if (!caller.identity || !release.tracking || !caller.identity->user.starts_with("system:serviceaccount:"))
    return false;
  const std::vector<std::string> parts = absl::StrSplit(caller.identity->user, ':');
  if (parts.size() != 4) return false;
  const absl::StatusOr<json> account =
      context.client.GetMetadata({"", "v1", "serviceaccounts", parts[2], parts[3]});
  if (absl::IsNotFound(account.status())) return false;
  BELAY_RETURN_IF_ERROR(account.status());
  return TrackerOf(context).ReadMarks(*release.tracking, *account, {"", "ServiceAccount"}).own;
}

}  // namespace

std::unique_ptr<Action> MakeTrackedDelete(Context& context, const Caller& caller, const ReleaseKey& key,
                                          const v1::DeleteSpec& spec, const json& checkpoint) {
  return std::make_unique<Delete>(context, caller, key, spec, checkpoint);
}

absl::StatusOr<std::unique_ptr<Action>> MakeHookDelete(Context& context, const Caller& caller,
                                                       const ReleaseKey& key, const v1::DeleteSpec& spec) {
  BELAY_ASSIGN_OR_RETURN(const bool own,
                         IsOwnAccount(context, caller, *context.inventory.releases().Get(key)));
  if (own) return MakeTrackedDelete(context, caller, key, spec);
  return Refusal(v1::REASON_FORBIDDEN,
                 fmt::format("{} is no ServiceAccount of an Application {} that belay knows", caller.name,
                             ToString(key)));
}

}  // namespace belay::operations
