#include "agent/admission/review.h"

#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

// As the API server writes JSON: one spelling of each key and number, and no key twice.
absl::StatusOr<admission::Review> ParseCanonical(const nlohmann::json& body) {
  return admission::ParseReview(DumpJson(body));
}

// A review that is refused lets its request through, so none may be that a second reader finds whole.
void CheckAgainstSecondReader(std::string_view input, bool accepted) {
  const auto body = ParseJson(input);
  if (!body.ok()) return;
  const nlohmann::json& request = At(*body, "/request");
  const std::string operation = Text(request, "/operation");
  const bool before = At(request, "/oldObject/metadata").is_object();
  const bool after = At(request, "/object/metadata").is_object();
  const bool whole = !Text(request, "/uid").empty() && !Text(request, "/kind/kind").empty() &&
                     ((operation == "CREATE" && after) || (operation == "DELETE" && before) ||
                      (operation == "UPDATE" && before && after));
  const absl::StatusOr<admission::Review> review = ParseCanonical(*body);
  BELAY_REQUIRE(review.ok() == whole);
  if (!whole) return;
  BELAY_REQUIRE(review->uid == Text(request, "/uid"));
  BELAY_REQUIRE(review->user == Text(request, "/userInfo/username"));
  BELAY_REQUIRE(review->dry_run == Flag(request, "/dryRun"));
  BELAY_REQUIRE(TextMap(review->before, "/metadata/annotations") ==
                TextMap(request, "/oldObject/metadata/annotations"));

  // The two readers differ only over what the API server never writes: a key that is given twice, a NUL,
  // which ends nlohmann's input, and a byte order mark, which it skips.
  const auto members = [](std::string_view text) { return std::ranges::count(text, ':'); };
  const bool plain = input.find('\\') == std::string_view::npos &&
                     input.find('\0') == std::string_view::npos && !input.starts_with("\xef\xbb\xbf");
  if (plain && members(input) == members(DumpJson(*body))) BELAY_REQUIRE(accepted);
}

}  // namespace

bool FuzzReview(std::string_view input) {
  const absl::StatusOr<admission::Review> review = admission::ParseReview(input);
  CheckAgainstSecondReader(input, review.ok());
  if (!review.ok()) return false;

  const LiveObject object =
      kube::ToLiveObject(review->verb == core::Verb::kCreate ? review->after : review->before, review->kind);
  if (const auto secret = helm::ParseSecret(review->secret); secret.ok())
    helm::DecodeRecord(*secret).IgnoreError();
  const auto answer = ParseJson(admission::RenderAnswer(*review, {.refusal = ToString(object.ref)}));
  BELAY_REQUIRE(Text(answer.value(), "/response/uid") == review->uid);
  BELAY_REQUIRE(!Flag(*answer, "/response/allowed", true));
  return true;
}

}  // namespace belay::fuzz
