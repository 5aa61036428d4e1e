#include "agent/operations/context.h"

#include <fmt/format.h>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/operations/action.h"

namespace belay::operations {

absl::Status Require(const Context& context, const Caller& caller, const Right& right) {
  nlohmann::json spec = {{"resourceAttributes",
                          {{"verb", right.verb},
                           {"group", right.group},
                           {"resource", right.resource},
                           {"namespace", right.ns},
                           {"name", right.name}}}};
  if (const auto& identity = caller.identity) {
    spec.update({{"user", identity->user},
                 {"groups", identity->groups},
                 {"uid", identity->uid},
                 {"extra", identity->extra}});
  }
  const kube::Target reviews{"authorization.k8s.io", "v1",
                             caller.identity ? "subjectaccessreviews" : "selfsubjectaccessreviews"};
  BELAY_ASSIGN_OR_RETURN(const auto review, context.client.Create(reviews, {{"spec", spec}}));
  if (kube::Flag(review, "/status/allowed")) return absl::OkStatus();
  return Refusal(v1::REASON_FORBIDDEN,
                 fmt::format("{} may not {} {} {}", caller.name, right.verb, right.resource,
                             right.ns.empty() ? "across the cluster" : "in namespace " + right.ns));
}

absl::StatusOr<Standing> ReadKnown(Context& context, const ReleaseKey& key) {
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  Standing standing = context.inventory.Get(key);
  if (standing.release->revisions.empty()) {
    return absl::NotFoundError(fmt::format("there is no release {} in namespace {}", key.name, key.ns));
  }
  return standing;
}

}  // namespace belay::operations
