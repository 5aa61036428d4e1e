#include "agent/api/permits.h"

#include "agent/base/status.h"
#include "agent/core/permits.h"

namespace belay::api {
namespace {

absl::Status RequireToListPermits(const Context& context, const Caller& caller, const std::string& ns) {
  return Require(context, caller, {"list", "belay.dev", "deletepermits", ns});
}

v1::DeletePermit PermitView(const Permit& permit, PermitState state) {
  v1::DeletePermit view;
  view.set_namespace_(permit.ns());
  view.set_name(permit.name);
  view.mutable_release()->set_namespace_(permit.release.ns);
  view.mutable_release()->set_name(permit.release.name);
  view.set_state(std::string(ToString(state)));
  view.set_why(Explain(permit, state));
  for (const PermitObject& object : permit.objects)
    *view.add_objects() = operations::ToProto({"", object.kind, object.ns, object.name});
  view.set_reason(permit.reason);
  view.set_requested_by(permit.requested_by);
  *view.mutable_create_time() = operations::ToProto(permit.created);
  *view.mutable_expire_time() = operations::ToProto(permit.expires);
  view.set_revoked_by(permit.revoked_by);
  return view;
}

// With no agent, this process has neither the agent's journal nor, perhaps, the right to read the release or
// the policies. So what an agent wrote into the status counts too.
v1::DeletePermit ViewWithoutAgent(Permit permit, const ReleaseSnapshot& snapshot, bool release_read) {
  if (permit.shown_expiry != Time()) permit.expires = std::min(permit.expires, permit.shown_expiry);
  PermitState state = core::StateOf(permit, snapshot);
  const bool open = !permit.revoked && !permit.spent && snapshot.now < permit.expires;
  if (open && !release_read) state = permit.shown;
  if (state == PermitState::kActive && !permit.journaled && !permit.by_command) state = PermitState::kPending;
  return PermitView(permit, state);
}

}  // namespace

absl::StatusOr<v1::ListPermitsResponse> ListPermits(Context& context, const Caller& caller,
                                                    const v1::ListPermitsRequest& request) {
  const std::string& scope = request.namespace_();
  if (!scope.empty() && !runtime::IsReleaseName(scope))
    return InvalidArgument("the namespace {} is not valid", DumpJson(scope.substr(0, 100)));
  const absl::Status whole = RequireToListPermits(context, caller, scope);
  if (!absl::IsPermissionDenied(whole) || !scope.empty() || !context.in_agent()) BELAY_RETURN_IF_ERROR(whole);
  runtime::Inventory& inventory = context.inventory;
  BELAY_RETURN_IF_ERROR(inventory.RefreshRules(scope));
  if (!context.in_agent() && !inventory.permits()->empty()) inventory.engines().Load();

  std::map<std::string, absl::Status> rights;
  std::map<ReleaseKey, v1::DeletePermit> views;
  for (const auto all = inventory.permits(); const auto& [key, stored] : *all) {
    const auto in_scope = [&](const Permit& permit) { return scope.empty() || permit.ns() == scope; };
    const auto is_open = [&](const Permit& permit) {
      return in_scope(permit) && !permit.revoked && !permit.spent && Now() < permit.expires;
    };
    const bool read =
        !context.in_agent() && std::ranges::any_of(stored, is_open) && inventory.Refresh(key).ok();
    const ReleaseSnapshot snapshot = inventory.Get(key);
    for (const Permit& permit : snapshot.permits) {
      if (!in_scope(permit)) continue;
      const auto [right, is_new] = rights.try_emplace(permit.ns());
      if (is_new && !whole.ok()) right->second = RequireToListPermits(context, caller, permit.ns());
      if (absl::IsPermissionDenied(right->second)) continue;
      BELAY_RETURN_IF_ERROR(right->second);
      views[{permit.ns(), permit.name}] = context.in_agent()
                                              ? PermitView(permit, core::StateOf(permit, snapshot))
                                              : ViewWithoutAgent(permit, snapshot, read);
    }
  }
  v1::ListPermitsResponse response;
  for (auto& [key, view] : views) *response.add_permits() = std::move(view);
  return response;
}

}  // namespace belay::api
