#include "agent/operations/teardown/teardown.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/base/status.h"
#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/kube/object.h"
#include "agent/operations/helm_processes.h"
#include "agent/operations/teardown/composition.h"
#include "agent/operations/teardown/executor.h"
#include "agent/operations/teardown/helm_backend.h"

namespace belay::operations {
namespace {

using teardown::Executor;

bool WasLetGo(const Release& release) {
  return release.removal && release.removal->let_go && !release.HasRecords();
}

class Delete final : public Action {
 public:
  Delete(Context& context, const Caller& caller, ReleaseKey key, v1::DeleteSpec spec,
         nlohmann::json checkpoint)
      : context_(context),
        caller_(caller),
        key_(std::move(key)),
        spec_(std::move(spec)),
        checkpoint_(std::move(checkpoint)) {}

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, ReadKnown(context_, key_));
    Release release = *snapshot.release;
    // With no record to say so, only the checkpoint shows that the removal is ours and has hooks still to
    // pass.
    if (!kube::Flag(checkpoint_, "/hadRemoval", true) && !kube::Flag(checkpoint_, "/progress/removing")) {
      release.removal.reset();
    }
    BELAY_ASSIGN_OR_RETURN(const teardown::Terms terms, teardown::TermsOf(spec_, snapshot.settings.teardown));
    timeout_ = terms.timeout;
    BELAY_RETURN_IF_ERROR(RequireRights(release));

    v1::Plan plan;
    plan.set_summary("delete " + ToString(key_));
    if (const absl::Status refusal = Objection(snapshot); !refusal.ok()) {
      *plan.mutable_refusal() = ToFailure(refusal);
      return plan;
    }
    BELAY_ASSIGN_OR_RETURN(teardown::Composition composition, teardown::Compose(context_, caller_, release));
    if (composition.uninstalled) plan.set_summary("delete what is left of " + ToString(key_));
    executor_.emplace(context_, caller_, std::move(composition), terms);
    BELAY_RETURN_IF_ERROR(executor_->Prepare());
    // Records that went unseen were lost if the objects still run, and otherwise purged by an uninstall.
    if (!release.HasRecords() && !HasManifestObjects()) executor_->DropHooks();

    std::vector<v1::Step> closing;
    if (release.HasRecords()) {
      closing.emplace_back().set_what("delete Helm's records");
      closing.back().set_why("once nothing else needs them; the journal keeps a copy");
    }
    BELAY_RETURN_IF_ERROR(executor_->Describe(plan, closing));
    if (const Revision* newest = release.Newest(); newest != nullptr && IsPending(newest->record.status)) {
      plan.add_warnings(fmt::format("Revision {} is {}. Make sure that no Helm is still at work on it.",
                                    newest->record.revision, ToString(newest->record.status)));
    }
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    teardown::HelmBackend backend(context_, caller_, execution, key_, spec_.reason(), timeout_, checkpoint_);
    return executor_->Execute(execution, backend, kube::At(checkpoint_, "/progress"));
  }

 private:
  absl::Status RequireRights(const Release& release) const {
    for (const char* verb : {"update", "delete"}) {
      BELAY_RETURN_IF_ERROR(Require(context_, caller_, {verb, "", "secrets", key_.ns}));
    }
    // A delete is its own permit only for someone who could have made one.
    if (!context_.in_agent() || release.level == Level::kObserved) return absl::OkStatus();
    return Require(context_, caller_, {"create", "belay.dev", "deletepermits", key_.ns});
  }

  absl::Status Objection(const ReleaseSnapshot& snapshot) const {
    const Release& release = *snapshot.release;
    const std::string recover = fmt::format("belay recover {} -n {}", key_.name, key_.ns);
    if (WasLetGo(release)) {
      return Refusal(
          v1::REASON_DATA_AT_RISK,
          "it was let go, so its objects are meant to stay. To take it back first, run: " + recover);
    }
    if (core::LastRevision(release) == nullptr) {
      return Refusal(v1::REASON_RELEASE_STUCK,
                     "none of its records can be read, so nothing says what it consists of");
    }
    if (!checkpoint_.is_null() && kube::Text(checkpoint_, "/version") != core::VersionOf(release)) {
      return Refusal(v1::REASON_PLAN_CHANGED, "it was installed or upgraded while the agent was down");
    }
    if (caller_.automatic && !core::UninstallConsent(snapshot)) {
      return Refusal(v1::REASON_DATA_AT_RISK, "nobody has permitted its removal");
    }
    const Revision* newest = release.Newest();
    if (newest != nullptr && IsPending(newest->record.status)) {
      if (const std::vector<std::string> signs = FindHelmProcesses(key_); !signs.empty()) {
        return Refusal(v1::REASON_RELEASE_STUCK, "its writer shows signs of life: " + signs.front());
      }
    }
    return absl::OkStatus();
  }

  bool HasManifestObjects() const {
    return std::ranges::any_of(executor_->plan().waves, [&](const teardown::Wave& wave) {
      return std::ranges::any_of(wave.deletes, [&](const teardown::Item& item) {
        return item.listed && item.found.object.mark == key_ && !item.found.object.terminating;
      });
    });
  }

  Context& context_;
  const Caller& caller_;
  const ReleaseKey key_;
  const v1::DeleteSpec spec_;
  const nlohmann::json checkpoint_;
  Seconds timeout_{};
  std::optional<Executor> executor_;
};

}  // namespace

std::unique_ptr<Action> MakeDelete(Context& context, const Caller& caller, ReleaseKey key,
                                   const v1::DeleteSpec& spec, const nlohmann::json& checkpoint) {
  return std::make_unique<Delete>(context, caller, std::move(key), spec, checkpoint);
}

absl::StatusOr<std::vector<ObjectRef>> FindLeftovers(Context& context, const Caller& caller,
                                                     const ReleaseKey& key) {
  const ReleaseSnapshot snapshot = context.inventory.Get(key);
  const Release& release = *snapshot.release;
  std::vector<ObjectRef> leftovers;
  if (WasLetGo(release) || core::LastRevision(release) == nullptr) return leftovers;
  BELAY_ASSIGN_OR_RETURN(teardown::Composition composition, teardown::Compose(context, caller, release));
  if (!composition.uninstalled) return leftovers;
  BELAY_ASSIGN_OR_RETURN(teardown::Terms terms, teardown::TermsOf({}, snapshot.settings.teardown));
  Executor executor(context, caller, std::move(composition), std::move(terms));
  BELAY_RETURN_IF_ERROR(executor.Prepare());
  for (const teardown::Wave& wave : executor.plan().waves) {
    for (const teardown::Item& item : wave.deletes) leftovers.push_back(item.found.object.ref);
  }
  return leftovers;
}

}  // namespace belay::operations
