// Surveys, plans and removes a Composition. It knows nothing of Helm's records, or of any engine's.
#pragma once

#include <absl/status/statusor.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "agent/operations/teardown/backend.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"
#include "belay/v1/action.pb.h"

namespace belay::teardown {

// A flag that the request leaves unset takes the policy's value.
absl::StatusOr<Terms> TermsOf(const v1::DeleteSpec& spec, const TeardownSettings& settings);

class Executor {
 public:
  // It refers to the first two arguments.
  Executor(operations::Context& context, const operations::Caller& caller, Composition composition,
           Terms terms);

  // Surveys the cluster and plans. Changes nothing.
  absl::Status Prepare();
  const Plan& plan() const { return plan_; }
  // The data objects that the plan deletes.
  std::vector<Sighting> Data() const;
  void DropHooks();

  // Adds the steps, changes and warnings of what was prepared. `closing` are those of TeardownBackend::Close.
  // Fails if the caller may not delete all of it.
  absl::Status Describe(v1::Plan& plan, const std::vector<v1::Step>& closing) const;

  // Carries out what was prepared, surveying again as it goes, and sets the operation's report.
  // `progress` is null, or what was last saved before a crash.
  absl::Status Execute(operations::Execution& execution, TeardownBackend& backend,
                       const nlohmann::json& progress);

 private:
  class Pass;

  operations::Context& context_;
  const operations::Caller& caller_;
  Composition composition_;
  Terms terms_;
  std::optional<Reader> reader_;
  Survey survey_;
  Plan plan_;
};

}  // namespace belay::teardown
