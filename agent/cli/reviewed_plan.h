// --expect-plan: carries out, with no question, a plan that --dry-run showed earlier.
#pragma once

#include "agent/cli/flags.h"
#include "belay/v1/operation.pb.h"

namespace belay::cli {

void AddExpectPlan(Subcommand command, Options& options);

// The line that ends a dry run's text.
std::string RenderDigest(const v1::Plan& plan);

// A REASON_PLAN_CHANGED refusal if another plan is expected.
absl::Status CheckExpectedPlan(const v1::Plan& plan, const ChangeOptions& flags);

}  // namespace belay::cli
