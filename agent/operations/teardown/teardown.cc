#include "agent/operations/teardown/teardown.h"

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/operations/storage_provider.h"
#include "agent/operations/teardown/draft.h"

namespace belay::operations {
namespace {

using teardown::Draft;

class Delete final : public Action {
 public:
  Delete(teardown::Deletion deletion, ReleaseKey key, teardown::BackendFactory make_backend)
      : deletion_(std::move(deletion)), key_(std::move(key)), make_backend_(make_backend) {}

  absl::StatusOr<v1::Plan> Plan() override {
    Context& context = deletion_.context;
    BELAY_ASSIGN_OR_RETURN(deletion_.snapshot, ReadKnown(context, key_));
    const Release& release = *deletion_.snapshot.release;
    BELAY_ASSIGN_OR_RETURN(deletion_.terms,
                           teardown::TermsOf(deletion_.spec, deletion_.snapshot.settings.teardown));
    for (const char* verb : {"update", "delete"}) {
      if (!release.tracking)
        BELAY_RETURN_IF_ERROR(Require(context, deletion_.caller, {verb, "", "secrets", key_.ns}));
    }
    // A delete is its own permit only for someone who could have made one.
    if (context.in_agent() && release.level != Level::kObserved)
      BELAY_RETURN_IF_ERROR(
          Require(context, deletion_.caller, {"create", "belay.dev", "deletepermits", key_.ns}));

    backend_ = make_backend_(deletion_);
    v1::Plan plan;
    plan.set_summary("delete " + ToString(key_));
    Pin(plan, core::VersionOf(release));
    // Helm gives a number out again once its record has been deleted.
    if (const Revision* last = core::LastRevision(release)) Pin(plan, last->record.uid);
    if (const absl::Status refusal = backend_->Objection(); !refusal.ok()) return Refuse(plan, refusal);
    BELAY_ASSIGN_OR_RETURN(teardown::Composition composition, backend_->Compose());
    if (composition.uninstalled || (release.tracking && !release.HasRecords()))
      plan.set_summary("delete what is left of " + ToString(key_));
    draft_.emplace(Draft{context, deletion_.caller, std::move(composition), deletion_.terms});
    BELAY_RETURN_IF_ERROR(draft_->Prepare());
    BELAY_RETURN_IF_ERROR(backend_->Describe(*draft_, plan));
    if (plan.steps().empty()) return plan;
    const auto volumes = FindDependentVolumes(context, deletion_.caller, key_);
    BELAY_RETURN_IF_ERROR(WithContext(volumes.status(), "cannot tell whether others' volumes depend on it"));
    if (!volumes->empty()) {
      plan.clear_changes();
      Refuse(plan,
             Refusal(v1::REASON_DATA_AT_RISK,
                     "{}\nMove their data to other storage first. It can go once those volumes have gone",
                     DescribeDependentVolumes(*volumes)));
    }
    return plan;
  }

  absl::Status Run(Execution& execution) override { return backend_->Run(*draft_, execution); }

 private:
  teardown::Deletion deletion_;
  const ReleaseKey key_;
  const teardown::BackendFactory make_backend_;
  std::unique_ptr<teardown::TeardownBackend> backend_;
  std::optional<Draft> draft_;
};

}  // namespace

std::unique_ptr<Action> MakeDelete(Context& context, const Caller& caller, ReleaseKey key,
                                   const v1::DeleteSpec& spec, teardown::BackendFactory make_backend,
                                   const json& checkpoint) {
  teardown::Deletion deletion{context, caller, spec, checkpoint};
  // A release's own hook can only set off what the agent would do unasked.
  if (spec.from_hook()) {
    deletion.caller = {.name = caller.name, .client = context.client, .automatic = true};
    deletion.spec.Clear();
    *deletion.spec.mutable_timeout() = spec.timeout();
  }
  return std::make_unique<Delete>(std::move(deletion), std::move(key), make_backend);
}

absl::StatusOr<std::vector<ObjectRef>> FindLeftovers(Context& context, const Caller& caller,
                                                     const ReleaseKey& key) {
  const ReleaseSnapshot snapshot = context.inventory.Get(key);
  const Release& release = *snapshot.release;
  std::vector<ObjectRef> leftovers;
  if (core::WasLetGo(release) || core::LastRevision(release) == nullptr) return leftovers;
  BELAY_ASSIGN_OR_RETURN(teardown::Composition composition, teardown::Compose(context, caller, release));
  if (!composition.uninstalled) return leftovers;
  BELAY_ASSIGN_OR_RETURN(teardown::Terms terms, teardown::TermsOf({}, snapshot.settings.teardown));
  Draft draft{context, caller, std::move(composition), std::move(terms)};
  BELAY_RETURN_IF_ERROR(draft.Prepare());
  for (const teardown::Item& item : draft.plan.deletes()) leftovers.push_back(item.ref());
  return leftovers;
}

}  // namespace belay::operations
