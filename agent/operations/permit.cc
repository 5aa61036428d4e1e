#include "agent/operations/permit.h"

#include "agent/admission/parameter.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/holds.h"
#include "agent/core/marks.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"
#include "agent/operations/storage_provider.h"
#include "agent/trash/controller.h"

namespace belay::operations {
namespace {

// Beyond an engine's longest pause, for its attempt itself.
constexpr std::chrono::minutes kTimeForAttempt{5};

// A namespace that has gone, or is going, takes no new object.
bool HasNamespaceGone(const Context& context, const std::string& name) {
  const absl::StatusOr<json> ns = context.client.GetMetadata(runtime::Namespaces().Named(name));
  return ns.ok() ? !Text(*ns, "/metadata/deletionTimestamp").empty() : absl::IsNotFound(ns.status());
}

// The agent tells the admission policy of a permit as soon as it sees it, which is before it acknowledges it.
absl::Status AwaitAgent(const kube::Client& client, const Permit& permit) {
  return kube::WaitFor(
      client, runtime::TargetOf(permit), Clock::now() + Seconds(10), {},
      [](const json* stored) { return stored != nullptr && runtime::ToPermit(*stored).journaled; });
}

// The live objects that a permit names, whatever their API group.
absl::StatusOr<std::vector<LiveObject>> FindNamed(Context& context, const Caller& caller,
                                                  const Permit& permit) {
  if (permit.objects.empty()) return std::vector<LiveObject>();
  BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  const std::shared_ptr<const Catalog> catalog = context.discovery.Get();
  const std::shared_ptr<const Release> release = context.inventory.Known(permit.release);
  auto known = Transformed(release->tracking.value_or(Tracking()).objects, &ManifestObject::ref);
  Append(known, Transformed(release->ledger.data, &DataObject::ref));
  std::vector<LiveObject> objects;
  for (const PermitObject& named : permit.objects) {
    std::string ns = named.ns.empty() ? core::MarkAskedFor(*release).ns : named.ns;
    for (const ObjectRef& ref : known) {
      if (named.ns.empty() && ref.kind == named.kind && ref.name == named.name) ns = ref.ns;
    }
    const std::size_t before = objects.size();
    for (const auto& [kind, resource] : catalog->resources) {
      if (kind.kind != named.kind) continue;
      BELAY_ASSIGN_OR_RETURN(
          auto live, kube::ReadLiveObject(caller.client, *catalog, {kind.group, kind.kind, ns, named.name}));
      if (live) objects.push_back(*std::move(live));
    }
    if (objects.size() == before) return NotFound("there is no {} {}", named.kind, named.name);
  }
  return objects;
}

class PermitAction final : public ReleaseAction<v1::PermitSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    permit_ = {.release = key_, .reason = spec_.reason()};
    for (const v1::ObjectRef& ref : spec_.objects())
      permit_.objects.push_back({ref.kind(), ref.namespace_(), ref.name()});
    duration_ = Seconds(spec_.duration().seconds());
    if (duration_ < Seconds(1) || duration_ > kLongestPermit)
      return InvalidArgument("a permit lasts from a second to 30 days");
    permit_.detached = HasNamespaceGone(context_, key_.ns);
    BELAY_RETURN_IF_ERROR(Require(context_, caller_, {"create", "belay.dev", "deletepermits", permit_.ns()}));
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    // For their keep marks.
    if (context_.in_agent()) BELAY_RETURN_IF_ERROR(CheckObjects(context_, key_));
    const std::shared_ptr<const Release> release = context_.inventory.Known(key_);
    BELAY_ASSIGN_OR_RETURN(const std::vector<LiveObject> objects, FindNamed(context_, caller_, permit_));

    v1::Plan plan;
    WaitForEngine(plan);
    KeepToCap(plan);
    WarnOfTargetNamespace(plan);
    plan.set_summary(
        fmt::format("permit {} {}", objects.empty() ? "the removal of" : "deletions from", key_));
    AddStep(plan,
            fmt::format("create a DeletePermit {}that lasts {}", permit_.detached ? "in belay-system " : "",
                        InWords(duration_)),
            objects.empty() ? "anyone may then uninstall the release once, or delete its data objects"
                            : "anyone may then delete these objects");
    const auto list = [&](const ObjectRef& ref) {
      AddChange(plan, ref, v1::ObjectChange::KIND_REMOVED, /*data=*/true, "may be deleted");
    };
    for (const LiveObject& object : objects) {
      list(object.ref);
      Pin(plan, object.uid);
      for (const DataObject& data : release->ledger.data) {
        if (!IsNamespace(object.ref) || data.ref.ns != object.ref.name || !data.MayExist()) continue;
        const bool holds_it_up =
            (data.keep || data.read_keep) && FindBy(objects, &LiveObject::ref, data.ref) == nullptr;
        AddChange(plan, data.ref, holds_it_up ? v1::ObjectChange::KIND_KEPT : v1::ObjectChange::KIND_REMOVED,
                  /*data=*/true,
                  holds_it_up ? "it is marked keep, so its namespace stays until a permit names both"
                              : "goes with its namespace");
      }
    }
    for (const DataObject& data : objects.empty() ? release->ledger.data : std::vector<DataObject>()) {
      if (data.MayExist() && !data.keep && !data.read_keep) list(data.ref);
    }
    if (objects.empty()) WarnOfDependentVolumes(plan);
    if (!release->IsKnown()) {
      plan.add_warnings(
          "No such release is installed. The permit covers only objects that bear its marks now.");
    }
    if (!context_.in_agent() && !context_.beside_agent) {
      plan.add_warnings(
          "The admission policy has no clock: with no agent running, the permit's expiry is not enforced.");
    }
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    // The deletion may come when the agent is no longer there to prepare for it.
    if (const absl::Status settled =
            context_.trash == nullptr ? absl::OkStatus() : context_.trash->Settle(key_);
        !settled.ok())
      execution.Say("a restore may be incomplete: " + Message(settled));
    permit_.expires = Now() + duration_;
    BELAY_ASSIGN_OR_RETURN(const Permit permit, Grant(context_, caller_, permit_));
    execution.SetResult(permit.name.empty() ? "belay does not guard this cluster, so no permit is needed"
                                            : fmt::format("permit {} is valid until {}", permit.name,
                                                          FormatTime(permit.expires)));
    return absl::OkStatus();
  }

 private:
  static std::string InWords(Seconds length) { return absl::FormatDuration(absl::FromChrono(length)); }

  void WarnOfTargetNamespace(v1::Plan& plan) const {
    const std::string target = context_.inventory.Known(key_)->mark().ns;
    const auto is_home = [&](const PermitObject& each) {
      return each.kind == "Namespace" && each.name == key_.ns;
    };
    if (target != key_.ns && std::ranges::any_of(permit_.objects, is_home)) {
      plan.add_warnings(
          fmt::format("Deleting namespace {} ends the release, so its engine may then delete its objects in "
                      "{} too, but for its data.",
                      key_.ns, target));
    }
  }

  // An engine that has been refused for a while pauses for longer and longer.
  void WaitForEngine(v1::Plan& plan) {
    const ReleaseSnapshot snapshot = context_.inventory.GetWithFreshIntent(key_);
    const Desired& desired = snapshot.desired;
    if (desired.longest_pause == Seconds() || !core::FindHold(snapshot)) return;
    const bool too_short = duration_ < desired.longest_pause + kTimeForAttempt;
    if (too_short) duration_ = desired.longest_pause + kTimeForAttempt;
    plan.add_warnings(fmt::format("{} can take {} to try again{}.", desired.engine,
                                  InWords(desired.longest_pause),
                                  too_short ? ", so the permit lasts longer than was asked" : ""));
    if (desired.intent == Intent::kUnwanted && permit_.objects.empty())
      plan.add_warnings(fmt::format("To remove it now, run: belay delete {} -n {}", key_.name, key_.ns));
  }

  void KeepToCap(v1::Plan& plan) {
    const std::optional<Seconds> cap = context_.inventory.Get(key_).settings.longest_permit;
    if (!cap || duration_ <= *cap) return;
    plan.add_warnings(fmt::format(
        "A ReleasePolicy limits this release's permits to {}, so this one lasts that long and not {}.",
        FormatDuration(*cap), FormatDuration(duration_)));
    duration_ = *cap;
  }

  void WarnOfDependentVolumes(v1::Plan& plan) const {
    const auto volumes = FindDependentVolumes(context_, caller_, key_);
    if (!volumes.ok()) {
      plan.add_warnings("belay cannot tell whether others' volumes depend on it: " +
                        Message(volumes.status()));
    } else if (!volumes->empty()) {
      plan.add_warnings(
          "Its removal can lose other data than its own: " + DescribeDependentVolumes(*volumes) + ".");
    }
  }

  Permit permit_;
  Seconds duration_{};
};

}  // namespace

std::unique_ptr<Action> MakePermit(Context& context, const Caller& caller, ReleaseKey key,
                                   const v1::PermitSpec& spec) {
  return std::make_unique<PermitAction>(context, caller, std::move(key), spec);
}

absl::StatusOr<Permit> Grant(Context& context, const Caller& caller, Permit permit) {
  permit.requested_by = caller.name;
  permit.detached = permit.detached || HasNamespaceGone(context, permit.release.ns);
  const absl::StatusOr<json> created =
      caller.client.Create(runtime::Permits(permit.ns()), runtime::ToJson(permit));
  if (absl::IsNotFound(created.status()) &&
      absl::IsNotFound(caller.client.GetText(runtime::Permits(permit.ns()), {{"limit", "1"}}).status())) {
    permit.created = Now();
    return permit;
  }
  BELAY_RETURN_IF_ERROR(created.status());
  permit = runtime::ToPermit(*created);
  const absl::Status listed = context.inventory.RefreshRules(permit.ns());
  // Creating a permit takes no right to list them.
  if (context.in_agent() || !absl::IsPermissionDenied(listed)) BELAY_RETURN_IF_ERROR(listed);
  if (context.beside_agent && AwaitAgent(caller.client, permit).ok()) return permit;
  if (context.in_agent()) {
    BELAY_RETURN_IF_ERROR(context.inventory.SettlePermits(permit.release));
    BELAY_RETURN_IF_ERROR(context.settle_guard());
    return permit;
  }
  BELAY_ASSIGN_OR_RETURN(const std::vector<LiveObject> objects, FindNamed(context, caller, permit));
  const absl::Status lifted = admission::LiftPolicy(caller.client, permit, objects);
  if (lifted.ok()) return permit;
  return WithContext(lifted,
                     "the permit exists, but with no agent the admission policy must be told of it too");
}

}  // namespace belay::operations
