// Reads a request's terms, and puts a Draft into words.

#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {
namespace {

using operations::AddChange;
using operations::AddStep;

constexpr Seconds kDefaultTimeout = std::chrono::minutes(5);
constexpr Seconds kLongestTimeout = std::chrono::hours(24);

void AddHooks(v1::Plan& plan, const Reader& reader, std::string_view event,
              const std::vector<DeleteHook>& hooks) {
  for (const DeleteHook& hook : hooks) {
    AddStep(plan,
            fmt::format("{} the {} hook {}", RunsPod(hook) ? "run" : "create", event,
                        reader.catalog().Scoped(hook.hook.object.ref)),
            RunsPod(hook) ? "if it fails, the delete stops" : "");
  }
}

void AddWaves(v1::Plan& plan, const Plan& teardown, const Release& release, Stage first, Stage last) {
  for (const Wave& wave : teardown.waves) {
    if (wave.stage < first || wave.stage > last) continue;
    AddStep(plan, DescribeWave(wave), std::string(ReasonFor(wave.stage)));
    for (const Item& item : wave.deletes) {
      AddChange(plan, item.ref(), v1::ObjectChange::KIND_REMOVED, IsData(item, release), item.why);
      operations::Pin(plan, item.found.object.uid);
    }
  }
}

// A teardown that a missing right stopped halfway would leave the worst of both.
absl::Status RequireDeletes(const Draft& draft) {
  std::map<std::pair<GroupKind, std::string>, bool> whole_kind;
  for (const Item& item : draft.plan.deletes()) {
    const ObjectRef& ref = item.ref();
    BELAY_ASSIGN_OR_RETURN(const kube::Target target, draft.reader.TargetOf(ref));
    // A request on a Namespace counts as made within it.
    operations::Right right{"delete", ref.group, target.plural, IsNamespace(ref) ? ref.name : ref.ns};
    const auto [known, is_new] = whole_kind.emplace(std::pair(ref.group_kind(), right.ns), false);
    if (is_new) known->second = Require(draft.context, draft.caller, right).ok();
    right.name = ref.name;
    if (!known->second) BELAY_RETURN_IF_ERROR(Require(draft.context, draft.caller, right));
  }
  return absl::OkStatus();
}

bool NeedsOperator(const Plan& plan) {
  const auto needs = [](const Item& item) { return item.operated && HasCustomFinalizer(item.found.object); };
  return std::ranges::any_of(plan.deletes(), needs) || std::ranges::any_of(plan.awaited(), needs);
}

}  // namespace

absl::StatusOr<Terms> TermsOf(const v1::DeleteSpec& spec, const TeardownSettings& settings) {
  Terms terms{
      .options = {.crds = spec.crds() || settings.crds.value_or(false),
                  .namespaces = spec.namespaces() || settings.namespaces.value_or(false)},
      .settings = settings,
      .skip_unrunnable_hooks = spec.skip_unrunnable_hooks() || settings.skip_unrunnable_hooks.value_or(false),
      .abandon_blocked = spec.abandon_blocked(),
      .timeout = Seconds(spec.timeout().seconds())};
  if (terms.timeout < Seconds(0) || terms.timeout > kLongestTimeout)
    return InvalidArgument("a delete's timeout is from a second to 24 hours");
  if (terms.timeout == Seconds(0))
    terms.timeout = kDefaultTimeout + settings.hook_deadline.value_or(Seconds(0));
  terms.options.confirmed = Transformed(spec.confirmed(), operations::FromProto);
  return terms;
}

absl::Status Draft::Describe(v1::Plan& shown, const std::string& closing, const std::string& why) const {
  BELAY_RETURN_IF_ERROR(RequireDeletes(*this));
  const std::shared_ptr<const Release> release = context.inventory.Known(composition.release);
  AddHooks(shown, reader, "pre-delete", composition.pre_delete);
  AddWaves(shown, plan, *release, Stage::kDeadWebhooks, Stage::kAccess);
  AddHooks(shown, reader, "post-delete", composition.post_delete);
  AddWaves(shown, plan, *release, Stage::kHookLeftovers, Stage::kNamespaces);
  if (!closing.empty()) AddStep(shown, closing, why);
  AddWaves(shown, plan, *release, Stage::kHome, Stage::kHome);
  for (const ObjectRef& volume : plan.reclaimed) {
    AddChange(shown, volume, v1::ObjectChange::KIND_REMOVED, /*data=*/true, kReclaimed);
  }
  for (const Kept& kept : plan.kept) {
    AddChange(shown, kept.ref, v1::ObjectChange::KIND_KEPT, IsDataKind(kept.ref), kept.why);
  }
  for (const std::string& warning : plan.warnings) shown.add_warnings(warning);

  const bool runs_pods = std::ranges::any_of(composition.pre_delete, RunsPod) ||
                         std::ranges::any_of(composition.post_delete, RunsPod);
  if (!runs_pods && !NeedsOperator(plan)) return absl::OkStatus();
  const Nodes nodes = ReadNodes(reader);
  if (runs_pods && nodes.none()) {
    shown.add_warnings(fmt::format(
        "Its hooks need a node, and {}. {}", kNoNodes,
        terms.skip_unrunnable_hooks ? "They will be skipped." : "The delete will stop, and remove nothing."));
  }
  if (runs_pods && terms.settings.hook_deadline > terms.timeout) {
    shown.add_warnings(
        fmt::format("A ReleasePolicy gives each hook {} s, which is longer than the whole --timeout.",
                    terms.settings.hook_deadline->count()));
  }
  if (!NeedsOperator(plan)) return absl::OkStatus();
  if (const auto [state, text] = ReadControllers(reader, plan.controllers, nodes); state == Controller::kDown)
    shown.add_warnings(fmt::format("Finalizers need the release's operator, but {}.", text));
  return absl::OkStatus();
}

}  // namespace belay::teardown
