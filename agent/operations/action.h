// One kind of change to one release: planned by reading alone, and then carried out.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/base/json.h"
#include "agent/model/object.h"
#include "belay/v1/operation.pb.h"

namespace belay::operations {

// The operation in which an action runs. Thread-safe.
class Execution {
 public:
  virtual ~Execution() = default;

  virtual std::string id() const = 0;
  // Requested by CancelOperation, and when the process shuts down.
  virtual std::stop_token stop() const = 0;
  // Adds a line of progress.
  virtual void Say(std::string message) = 0;
  // Durably replaces what a sequel would be given after a crash (see runner/actions.h).
  virtual absl::Status Checkpoint(json state) = 0;
  virtual void SetResult(std::string result) = 0;
  virtual void SetTeardown(v1::TeardownReport report) = 0;
};

class Action {
 public:
  virtual ~Action() = default;

  // Called once. Changes nothing, and leaves the digest to Pin. What belay will not do is a plan with a
  // refusal, not an error. A refused plan's steps, if any, are those that are safe anyway, and they do run.
  virtual absl::StatusOr<v1::Plan> Plan() = 0;
  // Carries out the plan just made. Not called for a plan without steps.
  virtual absl::Status Run(Execution& execution) = 0;
};

absl::Status WithReason(absl::Status status, v1::Reason reason);
// FailedPrecondition (PermissionDenied for REASON_FORBIDDEN) that carries its reason.
absl::Status Refusal(v1::Reason reason, const std::string& message);
template <typename First, typename... Rest>
absl::Status Refusal(v1::Reason reason, fmt::format_string<First, Rest...> text, First&& first,
                     Rest&&... rest) {
  return Refusal(reason, fmt::format(text, std::forward<First>(first), std::forward<Rest>(rest)...));
}
// REASON_FORBIDDEN for any PermissionDenied, and REASON_UNSPECIFIED for an ordinary error.
v1::Reason ReasonOf(const absl::Status& status);
// Whether belay declined, as opposed to having failed or been interrupted.
bool IsRefusal(const absl::Status& status);
inline bool IsFinal(const v1::Operation& operation) {
  return operation.state() >= v1::Operation::STATE_SUCCEEDED;
}
v1::Failure ToFailure(const absl::Status& status);
absl::Status ToStatus(const v1::Failure& failure);

void AddStep(v1::Plan& plan, std::string what, std::string why = "");
void AddChange(v1::Plan& plan, const ObjectRef& ref, v1::ObjectChange::Kind kind, bool data,
               std::string why = "");
// Leaves `plan` with no steps, since a refused plan's steps would run, and returns it. An earlier refusal
// stays.
v1::Plan& Refuse(v1::Plan& plan, const absl::Status& refusal);
// The refused plan for what the release's engine would undo.
v1::Plan LeaveToEngine(const ReleaseKey& key, const std::string& why);
std::vector<ObjectRef> Removed(const v1::Plan& plan);
// Has the digest cover something that the plan's words do not show, such as a UID.
void Pin(v1::Plan& plan, const std::string& identity);
// Covers the summary, the steps' `what`, the objects removed and what was pinned, but no diff: charts render
// random values.
std::string DigestOf(const v1::Plan& plan);

// A journal's report on an import or a check.
template <typename Response>
Response WithCounts(const auto& report) {
  Response response;
  response.set_releases(report.releases);
  response.set_revisions(report.revisions);
  response.set_events(report.events);
  if constexpr (requires { report.problems; })
    response.mutable_problems()->Add(report.problems.begin(), report.problems.end());
  return response;
}

v1::ObjectRef ToProto(const ObjectRef& ref);
ObjectRef FromProto(const v1::ObjectRef& ref);
google::protobuf::Timestamp ToProto(Time time);

}  // namespace belay::operations
