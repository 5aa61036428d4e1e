#include "agent/admission/own_kinds.h"

#include <absl/strings/escaping.h>

#include "agent/admission/review.h"
#include "agent/base/status.h"
#include "agent/core/policy_scope.h"
#include "agent/runtime/policy_status.h"
#include "agent/runtime/resources.h"

namespace belay::admission {
namespace {

// The schema has not been checked yet. A larger policy still gets its status.
constexpr std::size_t kMaxCheckedPolicyBytes = 256 << 10;
constexpr std::size_t kMaxPolicyWarnings = 10;

// An annotation that is there stays, or an engine whose manifest has it would never be in sync.
json SignPermit(const Review& review) {
  json annotations = At(review.after, "/metadata/annotations");
  if (!annotations.is_object()) annotations = json::object();
  const json before = annotations;
  if (review.verb == core::Verb::kCreate) annotations.emplace(runtime::kRequestedBy, review.user);
  if (annotations.contains(runtime::kRevoked) &&
      !At(review.before, "/metadata/annotations").contains(runtime::kRevoked))
    annotations.emplace(runtime::kRevokedBy, review.user);
  if (annotations == before) return json::object();
  const json patch =
      json::array({{{"op", "add"}, {"path", "/metadata/annotations"}, {"value", annotations}}});
  return {{"patchType", "JSONPatch"}, {"patch", absl::Base64Escape(DumpJson(patch))}};
}

void NoteDeleter(runtime::Inventory& inventory, const Review& review) {
  const std::string uid = Text(review.before, "/metadata/uid");
  for (const auto all = inventory.permits(); const auto& [key, permits] : *all) {
    if (FindBy(permits, &Permit::uid, uid) != nullptr)
      inventory.Post(key, core::input::PermitDeleting{uid, review.user});
  }
}

json WarnOfSlips(const runtime::Inventory& inventory, const Catalog& catalog, std::string_view body) {
  json response = json::object();
  if (body.size() > kMaxCheckedPolicyBytes || !CheckJsonShape(body, /*max_depth=*/50).ok()) return response;
  const json review = ParseJson(body).value_or(json());
  const Policy policy = runtime::ToPolicy(At(review, "/request/object"));
  if (core::LowersEveryRelease(policy))
    response["warnings"].push_back("this policy lowers the protection of every release in the cluster");
  // A merge patch, as from Helm 3, removes a key that has no entries, and leaves no trace of it.
  for (const std::string& key :
       core::DroppedSelectorKeys(runtime::ToPolicy(At(review, "/request/oldObject")), policy)) {
    response["warnings"].push_back(fmt::format(
        "this update removes spec.selector.{}, so the policy may lower the protection of more releases",
        key));
  }
  for (const PolicyFault& fault :
       runtime::ReportOn(policy, core::Selectables(*inventory.AllKnown()), catalog).faults) {
    // A policy often comes before its releases and their CRDs.
    if ((fault.IsMistake() || (fault.reason == PolicyFault::Reason::kUnknownKind && !fault.hint.empty())) &&
        response["warnings"].size() < kMaxPolicyWarnings)
      response["warnings"].push_back(ToString(fault));
  }
  return response;
}

}  // namespace

http::Response ReviewOwnKind(runtime::Inventory& inventory, const Catalog& catalog,
                             const http::Request& request) {
  const absl::StatusOr<Review> review = ParseReview(request.body);
  if (!review.ok()) return {.status = 400, .body = Message(review.status()) + "\n"};
  json answer = json::parse(RenderAnswer(*review, {}));
  if (review->kind.kind == "ReleasePolicy") {
    answer["response"].update(WarnOfSlips(inventory, catalog, request.body));
  } else if (review->verb != core::Verb::kDelete) {
    answer["response"].update(SignPermit(*review));
  } else if (!review->dry_run) {
    NoteDeleter(inventory, *review);
  }
  return {.content_type = "application/json", .body = DumpJson(answer)};
}

}  // namespace belay::admission
