#include "agent/operations/runner/operation.h"

#include <absl/strings/escaping.h>
#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/base/time.h"
#include "agent/kube/object.h"

namespace belay::operations {
namespace {

constexpr int kMaxProgressLines = 5000;

bool ParseField(const nlohmann::json& stored, std::string_view pointer, google::protobuf::Message& message) {
  std::string bytes;
  return absl::Base64Unescape(kube::Text(stored, pointer), &bytes) && message.ParseFromString(bytes);
}

}  // namespace

bool IsFinal(v1::Operation::State state) {
  return state != v1::Operation::STATE_QUEUED && state != v1::Operation::STATE_RUNNING;
}

Operation::Operation(journal::Journal& journal, v1::Operation state, Ticket ticket, nlohmann::json checkpoint)
    : journal_(journal),
      id_(state.id()),
      key_{state.namespace_(), state.name()},
      ticket_(std::move(ticket)),
      state_(std::move(state)),
      checkpoint_(std::move(checkpoint)) {}

absl::StatusOr<std::shared_ptr<Operation>> Operation::Restore(journal::Journal& journal,
                                                              const journal::Operation& stored) {
  BELAY_ASSIGN_OR_RETURN(const nlohmann::json fields, kube::ParseJson(stored.bytes));
  v1::Operation state;
  Ticket ticket{.request_digest = kube::Text(fields, "/requestDigest"),
                .idempotency_key = kube::Text(fields, "/idempotencyKey"),
                .automatic = kube::Flag(fields, "/automatic")};
  if (!ParseField(fields, "/operation", state) || !ParseField(fields, "/request", ticket.request)) {
    return absl::DataLossError("operation " + stored.id + " cannot be read");
  }
  if (const nlohmann::json& identity = kube::At(fields, "/identity"); identity.is_object()) {
    ticket.identity = {kube::Text(identity, "/user"), kube::Texts(identity, "/groups"),
                       kube::Text(identity, "/uid"),
                       identity.value("extra", std::map<std::string, std::vector<std::string>>())};
  }
  return std::make_shared<Operation>(journal, std::move(state), std::move(ticket),
                                     kube::At(fields, "/checkpoint"));
}

void Operation::Changed() {
  ++version_;
  changed_.NotifyAll();
}

v1::Operation Operation::snapshot() const {
  const MutexLock lock(mutex_);
  return state_;
}

nlohmann::json Operation::checkpoint() const {
  const MutexLock lock(mutex_);
  return checkpoint_;
}

bool Operation::done() const {
  const MutexLock lock(mutex_);
  return IsFinal(state_.state());
}

int Operation::WaitForChange(int version, std::chrono::milliseconds timeout) const {
  const MutexLock lock(mutex_);
  changed_.Wait(
      mutex_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return version_ != version; }, Clock::now() + timeout);
  return version_;
}

absl::Status Operation::Save() {
  const auto turn = saves_.Take();
  nlohmann::json fields = {{"operation", absl::Base64Escape(snapshot().SerializeAsString())},
                           {"request", absl::Base64Escape(ticket_.request.SerializeAsString())},
                           {"requestDigest", ticket_.request_digest},
                           {"idempotencyKey", ticket_.idempotency_key},
                           {"automatic", ticket_.automatic},
                           {"checkpoint", checkpoint()}};
  if (const auto& identity = ticket_.identity) {
    fields["identity"] = {{"user", identity->user},
                          {"groups", identity->groups},
                          {"uid", identity->uid},
                          {"extra", identity->extra}};
  }
  return WithContext(journal_.PutOperation(id_, key_, kube::DumpJson(fields)),
                     "the journal cannot be written");
}

absl::Status Operation::Start(const v1::Plan& plan) {
  {
    const MutexLock lock(mutex_);
    Changed();
    state_.set_state(v1::Operation::STATE_RUNNING);
    *state_.mutable_plan() = plan;
    for (v1::ObjectChange& change : *state_.mutable_plan()->mutable_changes()) change.clear_diff();
  }
  return Save();
}

void Operation::Finish(const absl::Status& status) {
  {
    const MutexLock lock(mutex_);
    Changed();
    state_.set_state(absl::IsCancelled(status) ? v1::Operation::STATE_CANCELLED
                     : status.ok()             ? v1::Operation::STATE_SUCCEEDED
                                               : v1::Operation::STATE_FAILED);
    *state_.mutable_end_time() = ToProto(Now());
    checkpoint_ = nullptr;
    if (!status.ok()) {
      *state_.mutable_failure() = ToFailure(status);
      state_.mutable_failure()->set_message(AsUtf8(Message(status)));
    }
  }
  if (const absl::Status saved = Save(); !saved.ok()) spdlog::error("operation {}: {}", id_, Message(saved));
}

void Operation::Say(std::string message) {
  const MutexLock lock(mutex_);
  Changed();
  if (state_.progress_size() == kMaxProgressLines) return;
  v1::Progress& line = *state_.add_progress();
  *line.mutable_time() = ToProto(Now());
  line.set_message(AsUtf8(message));
}

absl::Status Operation::Checkpoint(nlohmann::json state) {
  {
    const MutexLock lock(mutex_);
    checkpoint_ = std::move(state);
  }
  return Save();
}

void Operation::SetResult(std::string result) {
  const MutexLock lock(mutex_);
  Changed();
  state_.set_result(std::move(result));
}

void Operation::SetTeardown(v1::TeardownReport report) {
  const MutexLock lock(mutex_);
  Changed();
  *state_.mutable_teardown() = std::move(report);
}

}  // namespace belay::operations
