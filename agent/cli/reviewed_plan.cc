#include "agent/cli/reviewed_plan.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <CLI/CLI.hpp>

#include "agent/operations/action.h"

namespace belay::cli {

void AddExpectPlan(Subcommand command, Options& options) {
  // An empty digest is a pipeline's unset variable, and must not mean "any plan".
  const auto store = [&flags = options.change](const std::string& word) {
    const std::string digest =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(absl::StripPrefix(word, "\xef\xbb\xbf")));
    if (digest.size() != 64 || !std::ranges::all_of(digest, absl::ascii_isxdigit))
      throw CLI::ValidationError("--expect-plan",
                                 "a digest is the 64 hexadecimal digits that --dry-run prints");
    flags.expect_plan = digest;
    flags.yes = true;
  };
  command.app
      ->add_option_function<std::string>("--expect-plan", store,
                                         "Do not ask, and go ahead only with the plan that has this digest")
      ->type_name("DIGEST");
}

std::string RenderDigest(const v1::Plan& plan) { return fmt::format("\nDigest: {}\n", plan.digest()); }

absl::Status CheckExpectedPlan(const v1::Plan& plan, const ChangeOptions& flags) {
  if (flags.expect_plan.empty() || flags.expect_plan == plan.digest()) return absl::OkStatus();
  return operations::Refusal(
      v1::REASON_PLAN_CHANGED,
      "this is not the plan that was reviewed, so nothing was done. The release, its objects or the "
      "command's "
      "input has changed, perhaps in a value or in Secret data that no plan shows. Review it again with "
      "--dry-run");
}

}  // namespace belay::cli
