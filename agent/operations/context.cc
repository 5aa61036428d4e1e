#include "agent/operations/context.h"

#include "agent/base/status.h"
#include "agent/core/marks.h"
#include "agent/core/membership.h"
#include "agent/runtime/live_index.h"

namespace belay::operations {

namespace {

absl::StatusOr<bool> ReviewAccess(const kube::Client& client, const Right& right,
                                  const std::optional<kube::Identity>& identity) {
  const std::size_t slash = right.resource.find('/');
  json spec = {{"resourceAttributes",
                {{"verb", right.verb},
                 {"group", right.group},
                 {"resource", right.resource.substr(0, slash)},
                 {"subresource", slash == std::string::npos ? "" : right.resource.substr(slash + 1)},
                 {"namespace", right.ns},
                 {"name", right.name}}}};
  if (identity) spec.update(*identity);
  const kube::Target reviews{"authorization.k8s.io", "v1",
                             identity ? "subjectaccessreviews" : "selfsubjectaccessreviews"};
  BELAY_ASSIGN_OR_RETURN(const auto review, client.Create(reviews, {{"spec", spec}}));
  return Flag(review, "/status/allowed");
}

}  // namespace

absl::StatusOr<bool> MayAct(const kube::Client& client, const Right& right) {
  return ReviewAccess(client, right, std::nullopt);
}

absl::Status Require(const Context& context, const Caller& caller, const Right& right) {
  if (caller.automatic) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const bool allowed, ReviewAccess(context.client, right, caller.identity));
  // Some authorizers, such as EKS's access policies, answer only for a caller who asks in person.
  if (allowed || (caller.own_token && MayAct(*caller.own_token, right).value_or(false)))
    return absl::OkStatus();
  return Refusal(v1::REASON_FORBIDDEN, "{} may not {} {} {}", caller.name, right.verb, right.resource,
                 right.ns.empty() ? "across the cluster" : "in namespace " + right.ns);
}

absl::Status RequireReadable(const Context& context, const Caller& caller, const ReleaseKey& key) {
  for (const auto& [what, name] : {std::pair("namespace", key.ns), std::pair("release name", key.name)}) {
    if (runtime::IsReleaseName(name)) continue;
    return InvalidArgument(
        "the {} {} is not valid: it takes up to 63 lower-case letters, digits and inner dashes or dots", what,
        DumpJson(name.substr(0, 100)));
  }
  BELAY_RETURN_IF_ERROR(Require(context, caller, ReadRight(key.ns)));
  BELAY_ASSIGN_OR_RETURN(const Tenancy tenancy, TenancyOf(context, caller, *context.inventory.Known(key)));
  if (tenancy.Shows(*context.inventory.Known(key))) return absl::OkStatus();
  // The new tenant may have installed the name a moment ago.
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  if (tenancy.Shows(*context.inventory.Known(key))) return absl::OkStatus();
  return Refusal(
      v1::REASON_FORBIDDEN,
      "what belay knows of {} is from an earlier namespace of that name, and takes the right to list "
      "Secrets in every namespace. To use the name anew, install it with Helm",
      key);
}

bool Tenancy::Shows(const Revision& revision) const {
  return !namespace_uid || !core::IsFromEarlierNamespace(revision, *namespace_uid);
}

bool Tenancy::Shows(const Release& release) const {
  return std::ranges::all_of(release.revisions, [&](const Revision& revision) {
    return Shows(revision) || (revision.presence == Presence::kPruned && &revision != release.NewestKnown());
  });
}

absl::StatusOr<Tenancy> TenancyOf(const Context& context, const Caller& caller, const Release& release) {
  const auto is_bound = [](const Revision& revision) { return !revision.namespace_uid.empty(); };
  // A local journal is its user's own.
  if (!context.in_agent() || !caller.identity || std::ranges::none_of(release.revisions, is_bound))
    return Tenancy();
  const absl::StatusOr<json> ns = context.client.GetMetadata({"", "v1", "namespaces", "", release.key.ns});
  BELAY_RETURN_IF_ERROR(IgnoreNotFound(ns.status()));
  Tenancy own{Text(ns.value_or(json()), "/metadata/uid"),
              TimeAt(ns.value_or(json()), "/metadata/creationTimestamp")};
  if (std::ranges::all_of(release.revisions, [&](const Revision& revision) { return own.Shows(revision); }))
    return Tenancy();
  const absl::Status everywhere = Require(context, caller, ReadRight(""));
  if (absl::IsPermissionDenied(everywhere)) return own;
  BELAY_RETURN_IF_ERROR(everywhere);
  return Tenancy();
}

Event EventOf(const ReleaseKey& key, const Caller& caller, std::string_view kind, std::string what,
              std::string why) {
  return {Time(), key, 0, std::string(kind), caller.name, std::move(what), std::move(why)};
}

absl::Status Decide(Context& context, const ReleaseKey& key, core::Decision decision) {
  absl::Status status = context.inventory.Decide(key, std::move(decision));
  if (absl::IsAborted(status)) return Refusal(v1::REASON_PLAN_CHANGED, Message(status));
  return absl::IsPermissionDenied(status) ? Refusal(v1::REASON_DATA_AT_RISK, Message(status)) : status;
}

absl::Status RefreshLedgers(Context& context, const std::string& ns) {
  if (context.in_agent()) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  // Only all releases together show whose the objects are that a record puts into another namespace.
  const auto reaches_out = [&](const auto& release) {
    return release->key.ns == ns && core::MarkAskedFor(*release) != release->key;
  };
  std::string scope = ns;
  if (std::ranges::any_of(*context.inventory.AllKnown(), reaches_out)) {
    const absl::Status read = context.inventory.RefreshNamespace("");
    if (!absl::IsPermissionDenied(read)) BELAY_RETURN_IF_ERROR(read);
    if (read.ok()) scope.clear();
  }
  return runtime::ReadLiveData(context.client, *context.discovery.Get(), context.inventory, scope);
}

absl::Status CheckObjects(Context& context, const ReleaseKey& key) {
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  if (release->tracking || release->Newest() == nullptr) return absl::OkStatus();
  const auto is_served = [catalog = context.discovery.Get()](const ManifestObject& object) {
    return catalog->Find(object.ref.group_kind()) != nullptr;
  };
  if (!std::ranges::all_of(release->Newest()->record.contents.objects, is_served))
    BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  context.inventory.CheckObjects(key);
  return absl::OkStatus();
}

absl::StatusOr<ReleaseSnapshot> ReadKnown(Context& context, const ReleaseKey& key) {
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  ReleaseSnapshot snapshot = context.inventory.GetWithFreshIntent(key);
  if (!snapshot.release->IsKnown())
    return NotFound("there is no release {} in namespace {}", key.name, key.ns);
  return snapshot;
}

}  // namespace belay::operations
