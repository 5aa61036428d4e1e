#include "agent/operations/context.h"

#include "agent/base/status.h"

namespace belay::operations {

absl::Status Require(const Context& context, const Caller& caller, const Right& right) {
  if (caller.automatic) return absl::OkStatus();
  const std::size_t slash = right.resource.find('/');
  json spec = {{"resourceAttributes",
                {{"verb", right.verb},
                 {"group", right.group},
                 {"resource", right.resource.substr(0, slash)},
                 {"subresource", slash == std::string::npos ? "" : right.resource.substr(slash + 1)},
                 {"namespace", right.ns},
                 {"name", right.name}}}};
  if (caller.identity) spec.update(*caller.identity);
  const kube::Target reviews{"authorization.k8s.io", "v1",
                             caller.identity ? "subjectaccessreviews" : "selfsubjectaccessreviews"};
  BELAY_ASSIGN_OR_RETURN(const auto review, context.client.Create(reviews, {{"spec", spec}}));
  if (Flag(review, "/status/allowed")) return absl::OkStatus();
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
  return Require(context, caller, ReadRight(key.ns));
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

absl::StatusOr<ReleaseSnapshot> ReadKnown(Context& context, const ReleaseKey& key) {
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  ReleaseSnapshot snapshot = context.inventory.GetWithFreshIntent(key);
  if (!snapshot.release->IsKnown())
    return NotFound("there is no release {} in namespace {}", key.name, key.ns);
  return snapshot;
}

}  // namespace belay::operations
