#include "agent/admission/review.h"

#include <simdjson.h>

#include "agent/base/status.h"

namespace belay::admission {
namespace {

using simdjson::dom::element;

std::string TextAt(element root, std::string_view pointer) {
  std::string_view text;
  return root.at_pointer(pointer).get(text) == simdjson::SUCCESS ? std::string(text) : "";
}

// simdjson has bounded the depth, so nlohmann's recursion is safe on the result.
json JsonAt(element root, std::string_view pointer) {
  simdjson::dom::object object;
  if (root.at_pointer(pointer).get(object) != simdjson::SUCCESS) return nullptr;
  json result = json::object();
  for (const auto [key, value] : object) {
    if (key != "managedFields")
      result[std::string(key)] = json::parse(simdjson::minify(value), nullptr, false);
  }
  return result;
}

void CutBelow(json& value, int levels) {
  if (!value.is_structured()) return;
  if (levels == 0) value.clear();
  for (json& child : value) CutBelow(child, levels - 1);
}

// The API server stores what simdjson refuses: integers past 64 bits, as in a CRD's `maximum`, and 10,000
// levels of nesting. No verdict reads either, and a review that is refused lets its request through.
simdjson::simdjson_result<element> ParseAnyObject(simdjson::dom::parser& parser, std::string_view body) {
  const auto parsed = parser.parse(body.data(), body.size());
  if (parsed.error() != simdjson::NUMBER_ERROR && parsed.error() != simdjson::DEPTH_ERROR) return parsed;
  absl::StatusOr<json> whole = ParseJson(body);
  if (!whole.ok()) return parsed;
  CutBelow(*whole, 100);
  return parser.parse(DumpJson(*whole));
}

}  // namespace

absl::StatusOr<Review> ParseReview(std::string_view body) {
  simdjson::dom::parser parser;
  element request;
  if (const auto error = ParseAnyObject(parser, body)["request"].get(request))
    return InvalidArgument("not an AdmissionReview: {}", simdjson::error_message(error));
  Review review{.uid = TextAt(request, "/uid"),
                .kind = {TextAt(request, "/kind/group"), TextAt(request, "/kind/kind")},
                .user = TextAt(request, "/userInfo/username"),
                .pod = TextAt(request, "/userInfo/extra/authentication.kubernetes.io~1pod-name/0"),
                .before = {{"metadata", JsonAt(request, "/oldObject/metadata")}},
                .after = {{"metadata", JsonAt(request, "/object/metadata")}},
                .options = JsonAt(request, "/options")};
  bool dry_run = false;
  review.dry_run = request["dryRun"].get(dry_run) == simdjson::SUCCESS && dry_run;

  const std::string operation = TextAt(request, "/operation");
  if (operation == "CREATE") review.verb = core::Verb::kCreate;
  if (operation == "UPDATE") review.verb = core::Verb::kUpdate;
  const bool known = review.verb != core::Verb::kDelete || operation == "DELETE";
  const bool whole = (review.verb == core::Verb::kCreate || review.before["metadata"].is_object()) &&
                     (review.verb == core::Verb::kDelete || review.after["metadata"].is_object());
  if (review.uid.empty() || review.kind.kind.empty() || !known || !whole)
    return InvalidArgument("the AdmissionReview lacks its uid, kind, operation or object");
  if (review.kind == GroupKind{"", "PersistentVolume"}) {
    review.before["spec"]["claimRef"] = JsonAt(request, "/oldObject/spec/claimRef");
    review.before["status"]["phase"] = TextAt(request, "/oldObject/status/phase");
  }
  if (review.kind != GroupKind{"", "Secret"}) return review;
  element object;
  if (request["oldObject"].get(object) == simdjson::SUCCESS) review.old_secret = simdjson::minify(object);
  if (review.verb != core::Verb::kDelete && request["object"].get(object) == simdjson::SUCCESS) {
    review.secret = simdjson::minify(object);
    review.same_data = TextAt(request, "/object/data/release") == TextAt(request, "/oldObject/data/release");
  }
  return review;
}

std::string RenderAnswer(const Review& review, const Answer& answer) {
  json response = {{"uid", review.uid}, {"allowed", answer.refusal.empty()}};
  if (!answer.refusal.empty()) {
    static const std::map<Answer::Code, std::string> kReasons = {{Answer::Code::kForbidden, "Forbidden"},
                                                                 {Answer::Code::kNotFound, "NotFound"},
                                                                 {Answer::Code::kLocked, "Locked"}};
    response["status"] = {{"code", static_cast<int>(answer.code)},
                          {"reason", kReasons.at(answer.code)},
                          {"message", answer.refusal}};
  }
  if (!answer.warning.empty()) response["warnings"] = json::array({answer.warning});
  return DumpJson({{"apiVersion", "admission.k8s.io/v1"},
                   {"kind", "AdmissionReview"},
                   {"response", std::move(response)}});
}

}  // namespace belay::admission
