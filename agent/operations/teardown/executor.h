// Surveys, plans and removes a Composition. It knows nothing of Helm's records, or of any engine's.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"
#include "belay/v1/action.pb.h"

namespace belay::teardown {

// How whoever keeps the release's books takes part in its teardown. An error stops the teardown.
class TeardownBackend {
 public:
  virtual ~TeardownBackend() = default;

  // Before any change. The guard must then let the release go.
  virtual absl::Status Open() = 0;
  // Pre-delete hooks follow. Not called when there are none.
  virtual absl::Status BeginHooks() = 0;
  // Before each hook. Fails if the release is no longer the one that was planned for.
  virtual absl::Status Confirm() const = 0;
  // It stopped before its first removal: undo what the other calls have done.
  virtual absl::Status CallOff() = 0;
  // The pre-delete hooks have passed, and removals follow. A later Composition has none of those hooks.
  virtual absl::Status BeginRemovals() = 0;
  // The post-delete hooks have passed too. Not called when there are none.
  virtual absl::Status EndHooks() = 0;
  // All that will go has gone, except for the release's own namespace.
  virtual absl::Status Close() = 0;

  // Durably, for the Composition of a later teardown (see Removal.traced).
  virtual absl::Status Trace(const std::vector<Sighting>& objects) = 0;
  // All that has been traced, which the Composition may predate.
  virtual std::vector<Part> Discoveries() const = 0;
  // Checkpoints the operation. `progress` is what Execute needs in order to resume.
  virtual absl::Status Save(nlohmann::json progress) = 0;
};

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
