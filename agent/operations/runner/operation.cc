#include "agent/operations/runner/operation.h"

#include <absl/strings/escaping.h>
#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/base/time.h"

namespace belay::operations {
namespace {

constexpr int kMaxProgressLines = 5000;

bool ParseField(const json& stored, std::string_view pointer, google::protobuf::Message& message) {
  std::string bytes;
  return absl::Base64Unescape(Text(stored, pointer), &bytes) && message.ParseFromString(bytes);
}

}  // namespace

Operation::Operation(journal::Journal& journal, v1::Operation state, Ticket ticket, json checkpoint)
    : journal_(journal),
      id_(state.id()),
      key_{state.namespace_(), state.name()},
      ticket_(std::move(ticket)),
      state_(std::move(state)),
      checkpoint_(std::move(checkpoint)) {}

absl::StatusOr<std::shared_ptr<Operation>> Operation::Restore(journal::Journal& journal,
                                                              const journal::Operation& stored) {
  BELAY_ASSIGN_OR_RETURN(const json fields, ParseJson(stored.bytes));
  v1::Operation state;
  Ticket ticket{.request_digest = Text(fields, "/requestDigest"),
                .idempotency_key = Text(fields, "/idempotencyKey"),
                .automatic = Flag(fields, "/automatic")};
  if (!ParseField(fields, "/operation", state) || !ParseField(fields, "/request", ticket.request)) {
    return absl::DataLossError("operation " + stored.id + " cannot be read");
  }
  if (fields.contains("identity")) ticket.identity = fields["identity"].get<kube::Identity>();
  return std::make_shared<Operation>(journal, std::move(state), std::move(ticket), At(fields, "/checkpoint"));
}

void Operation::Change(absl::FunctionRef<void(v1::Operation&)> change) {
  const MutexLock lock(mutex_);
  change(state_);
  ++version_;
  changed_.NotifyAll();
}

v1::Operation Operation::snapshot() const {
  const MutexLock lock(mutex_);
  return state_;
}

bool Operation::done() const {
  const MutexLock lock(mutex_);
  return IsFinal(state_);
}

int Operation::WaitForChange(int version, std::chrono::milliseconds timeout) const {
  const MutexLock lock(mutex_);
  changed_.Wait(
      mutex_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return version_ != version; }, Clock::now() + timeout);
  return version_;
}

absl::Status Operation::Save() {
  const auto turn = saves_.Take();
  json fields = {{"operation", absl::Base64Escape(snapshot().SerializeAsString())},
                 {"request", absl::Base64Escape(ticket_.request.SerializeAsString())},
                 {"requestDigest", ticket_.request_digest},
                 {"idempotencyKey", ticket_.idempotency_key},
                 {"automatic", ticket_.automatic},
                 {"checkpoint", checkpoint()}};
  if (ticket_.identity) fields["identity"] = *ticket_.identity;
  return WithContext(journal_.PutOperation(id_, key_, DumpJson(fields)), "the journal cannot be written");
}

absl::Status Operation::Start(const v1::Plan& plan) {
  Change([&](v1::Operation& state) {
    state.set_state(v1::Operation::STATE_RUNNING);
    *state.mutable_plan() = plan;
    for (v1::ObjectChange& change : *state.mutable_plan()->mutable_changes()) change.clear_diff();
  });
  return Save();
}

void Operation::Finish(const absl::Status& status) {
  Change([&](v1::Operation& state) {
    state.set_state(absl::IsCancelled(status) ? v1::Operation::STATE_CANCELLED
                    : status.ok()             ? v1::Operation::STATE_SUCCEEDED
                                              : v1::Operation::STATE_FAILED);
    *state.mutable_end_time() = ToProto(Now());
    if (status.ok()) return;
    *state.mutable_failure() = ToFailure(status);
    state.mutable_failure()->set_message(AsUtf8(Message(status)));
  });
  if (const auto saved = Checkpoint(nullptr); !saved.ok())
    spdlog::error("operation {}: {}", id_, Message(saved));
}

void Operation::Say(std::string message) {
  Change([&](v1::Operation& state) {
    if (state.progress_size() == kMaxProgressLines) return;
    v1::Progress& line = *state.add_progress();
    *line.mutable_time() = ToProto(Now());
    line.set_message(AsUtf8(message));
  });
}

absl::Status Operation::Checkpoint(json state) {
  checkpoint_.Set(std::move(state));
  return Save();
}

void Operation::SetResult(std::string result) {
  Change([&](v1::Operation& state) { state.set_result(std::move(result)); });
}

void Operation::SetTeardown(v1::TeardownReport report) {
  Change([&](v1::Operation& state) { *state.mutable_teardown() = std::move(report); });
}

}  // namespace belay::operations
