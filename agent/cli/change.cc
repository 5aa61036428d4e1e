// The changing commands: plan, show, ask, carry out.
#include <fmt/format.h>
#include <unistd.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/cli/chart.h"
#include "agent/cli/commands.h"
#include "agent/cli/connection.h"
#include "agent/cli/progress.h"
#include "agent/cli/render.h"
#include "agent/cli/terminal.h"
#include "agent/operations/action.h"
#include "agent/operations/helm_processes.h"

namespace belay::cli {
namespace {

using Stream = std::function<absl::Status(const Connection::Reader<v1::Operation>&)>;

constexpr auto kReattachFor = std::chrono::seconds(60);
constexpr auto kReattachEvery = std::chrono::milliseconds(250);

// With -o, standard output is kept for the one document.
Output TextOutput(const Options& options) { return Output(options.global.output.empty() ? stdout : stderr); }

bool IsBrokenStream(const absl::Status& status) {
  return status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status);
}

absl::StatusOr<v1::Operation> Cancel(Connection& connection, const std::string& id) {
  v1::CancelOperationRequest request;
  request.set_id(id);
  BELAY_ASSIGN_OR_RETURN(const auto response, connection.Call(request));
  return response.operation();
}

// The operation once it has ended. An error means that its end was not seen.
absl::StatusOr<v1::Operation> Follow(Connection& connection, const Stream& stream, const Output& output) {
  const std::stop_token interrupt = CatchInterrupts();
  connection.SetStop(interrupt);
  ProgressView view(output);
  const v1::Operation& operation = view.operation();
  bool heard = false;
  const auto read = [&](const v1::Operation& message) {
    view.Update(message);
    heard = true;
    return absl::OkStatus();
  };
  const auto reattach = [&] {
    view.ExpectReplay();
    return connection.WatchOperation(std::string(operation.id()), read);
  };

  absl::Status status = stream(read);
  if (!heard) {
    if (!interrupt.stop_requested())
      return status.ok() ? absl::InternalError("the call gave no operation") : status;
    return absl::CancelledError("interrupted; belay operations shows whether the operation began");
  }
  auto give_up = Clock::now();
  while (!IsFinal(operation) && !interrupt.stop_requested() && IsBrokenStream(status)) {
    if (std::exchange(heard, false)) {
      give_up = Clock::now() + kReattachFor;
      view.Note("lost the agent; reconnecting");
    }
    if (Clock::now() > give_up) break;
    Pause(kReattachEvery);
    status = reattach();
  }
  if (!IsFinal(operation) && interrupt.stop_requested() && connection.in_process()) {
    view.Note("cancelling");
    connection.SetStop({});
    BELAY_RETURN_IF_ERROR(Cancel(connection, operation.id()).status());
    status = reattach();
  }
  if (IsFinal(operation)) return operation;
  const std::string next = fmt::format("To follow it, run: belay operations watch {}", operation.id());
  if (interrupt.stop_requested() && !connection.in_process()) {
    return absl::CancelledError(
        fmt::format("detached; operation {0} goes on in the agent\n{1}\n"
                    "To stop it, run: belay operations cancel {0}",
                    operation.id(), next));
  }
  return absl::UnavailableError(
      fmt::format("lost track of operation {}: {}\n{}", operation.id(), Message(status), next));
}

Outcome Conclude(const v1::Operation& operation, const Options& options) {
  const Output output = TextOutput(options);
  output.Write(RenderTeardown(operation.teardown(), output.style()));
  if (!operation.result().empty()) output.Write(Indented(operation.result(), ""));
  if (!options.global.output.empty()) BELAY_RETURN_IF_ERROR(Print(operation, options.global.output));
  if (operation.state() == v1::Operation::STATE_SUCCEEDED) return Exit::kDone;
  const absl::Status failure = operations::ToStatus(operation.failure());
  return failure.ok() ? absl::CancelledError("the operation did not finish") : failure;
}

// Stands in for the operation that a plan without steps never starts.
v1::Operation Unstarted(const v1::PlanRequest& request, const std::string& kind, const v1::Plan& plan) {
  v1::Operation operation;
  operation.set_namespace_(request.namespace_());
  operation.set_name(request.name());
  operation.set_kind(kind);
  *operation.mutable_plan() = plan;
  for (v1::ObjectChange& change : *operation.mutable_plan()->mutable_changes()) change.clear_diff();
  operation.set_state(plan.has_refusal() ? v1::Operation::STATE_FAILED : v1::Operation::STATE_SUCCEEDED);
  if (plan.has_refusal()) *operation.mutable_failure() = plan.refusal();
  return operation;
}

void AddEvidence(v1::WriterEvidence& writer, const ReleaseKey& key, bool gone) {
  writer.set_gone(gone);
  if (gone) return;
  for (const std::string& sign : operations::FindHelmProcesses(key)) writer.add_signs_of_life(sign);
}

absl::StatusOr<v1::Plan> ShowPlan(Connection& connection, const v1::PlanRequest& request,
                                  const Output& output) {
  BELAY_ASSIGN_OR_RETURN(const v1::PlanResponse response, connection.Call(request));
  output.Write(RenderPlan(response.plan(), request.has_apply() || request.has_rollback(), output.style()));
  return response.plan();
}

void ShowRefusal(const v1::Plan& plan) {
  const Output err(stderr);
  std::string text = plan.refusal().message();
  constexpr const char* kFlag = "--allow-app-version-change";
  if (plan.refusal().reason() == v1::REASON_APP_VERSION_CHANGE && text.find(kFlag) == std::string::npos) {
    text += fmt::format("\nTo go ahead, pass {}", kFlag);
  }
  err.Write(err.style()(Color::kRed, plan.steps().empty() ? "Refused:" : "It will stop after these steps:") +
            Indented(text, "  ").substr(1));
}

Outcome Change(const std::string& kind, v1::PlanRequest request, const Options& options) {
  const ChangeOptions& flags = options.change;
  const std::string& format = options.global.output;
  const Output output = TextOutput(options);
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  const std::stop_token interrupt = CatchInterrupts();
  connection.SetStop(interrupt);

  const ReleaseKey key = {connection.ns(), options.name};
  request.set_namespace_(key.ns);
  request.set_name(key.name);
  if (request.has_apply()) AddEvidence(*request.mutable_apply()->mutable_writer(), key, flags.writer_gone);
  if (request.has_rollback())
    AddEvidence(*request.mutable_rollback()->mutable_writer(), key, flags.writer_gone);
  if (request.has_recover())
    AddEvidence(*request.mutable_recover()->mutable_writer(), key, flags.writer_gone);

  BELAY_ASSIGN_OR_RETURN(v1::Plan plan, ShowPlan(connection, request, output));
  if (request.has_rollback() && plan.refusal().reason() == v1::REASON_APP_VERSION_CHANGE && !flags.yes &&
      !flags.dry_run && isatty(STDIN_FILENO) == 1) {
    Warn(plan.refusal().message());
    if (!Ask("Roll back across app versions?", interrupt)) return Exit::kRefused;
    request.mutable_rollback()->set_allow_app_version_change(true);
    BELAY_ASSIGN_OR_RETURN(plan, ShowPlan(connection, request, output));
  }
  if (plan.has_refusal()) {
    ShowRefusal(plan);
  } else if (plan.steps().empty()) {
    output.Write("There is nothing to do.\n");
  }
  if (flags.dry_run || plan.steps().empty()) {
    if (!format.empty()) {
      BELAY_RETURN_IF_ERROR(flags.dry_run ? Print(plan, format)
                                          : Print(Unstarted(request, kind, plan), format));
    }
    return plan.has_refusal() ? Exit::kRefused : Exit::kDone;
  }
  output.Write("\n");
  if (!flags.yes && !Ask("Go ahead?", interrupt)) return Exit::kRefused;

  v1::OperationOptions terms;
  terms.set_idempotency_key(flags.idempotency_key.empty() ? RandomHex(16) : flags.idempotency_key);
  // A repeat under the user's key must be the same request, although its plan differs by then.
  if (flags.idempotency_key.empty()) terms.set_plan_digest(plan.digest());
  const Stream start = [&](const auto& read) { return connection.Start(request, terms, read); };
  BELAY_ASSIGN_OR_RETURN(const v1::Operation operation, Follow(connection, start, output));
  return Conclude(operation, options);
}

}  // namespace

Exit ExitFor(const absl::Status& error) {
  const v1::Reason reason = operations::ReasonOf(error);
  return reason == v1::REASON_UNSPECIFIED || reason == v1::REASON_INTERRUPTED ? Exit::kError : Exit::kRefused;
}

Outcome Apply(const Options& options) {
  const ChangeOptions& flags = options.change;
  v1::PlanRequest request;
  v1::ApplySpec& spec = *request.mutable_apply();
  BELAY_ASSIGN_OR_RETURN(*spec.mutable_chart(), LoadChart(flags.chart, FindHelmConfig()));
  BELAY_ASSIGN_OR_RETURN(std::vector<std::string> values, LoadValues(flags.values_files));
  for (std::string& file : values) spec.add_values(std::move(file));
  spec.mutable_set()->Add(flags.set.begin(), flags.set.end());
  spec.mutable_set_string()->Add(flags.set_string.begin(), flags.set_string.end());
  spec.set_create_namespace(flags.create_namespace);
  spec.set_wait(flags.wait);
  spec.mutable_timeout()->set_seconds(flags.timeout.count());
  spec.set_rollback_on_failure(flags.rollback_on_failure);
  spec.set_allow_app_version_change(flags.allow_app_version_change);
  spec.set_history_max(flags.history_max);
  return Change("apply", std::move(request), options);
}

Outcome Rollback(const Options& options) {
  v1::PlanRequest request;
  v1::RollbackSpec& spec = *request.mutable_rollback();
  spec.set_revision(options.revision);
  spec.set_allow_app_version_change(options.change.allow_app_version_change);
  spec.set_wait(options.change.wait);
  spec.mutable_timeout()->set_seconds(options.change.timeout.count());
  return Change("rollback", std::move(request), options);
}

Outcome Recover(const Options& options) {
  v1::PlanRequest request;
  request.mutable_recover();
  return Change("recover", std::move(request), options);
}

Outcome GrantPermit(const Options& options) {
  v1::PlanRequest request;
  v1::PermitSpec& spec = *request.mutable_permit();
  spec.mutable_duration()->set_seconds(options.change.permit_for.count());
  for (const ObjectRef& object : options.change.objects) *spec.add_objects() = operations::ToProto(object);
  spec.set_reason(options.change.reason);
  return Change("permit", std::move(request), options);
}

Outcome LetGo(const Options& options) {
  v1::PlanRequest request;
  request.mutable_let_go()->set_reason(options.change.reason);
  return Change("let-go", std::move(request), options);
}

Outcome Delete(const Options& options) {
  const ChangeOptions& flags = options.change;
  v1::PlanRequest request;
  v1::DeleteSpec& spec = *request.mutable_teardown();
  spec.set_skip_unrunnable_hooks(flags.skip_unrunnable_hooks);
  spec.set_abandon_blocked(flags.abandon_blocked);
  spec.set_crds(flags.crds);
  spec.set_namespaces(flags.namespaces);
  spec.mutable_timeout()->set_seconds(flags.timeout.count());
  for (const ObjectRef& object : flags.objects) *spec.add_confirmed() = operations::ToProto(object);
  spec.set_reason(flags.reason);
  return Change("delete", std::move(request), options);
}

Outcome WatchOperation(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  const Stream watch = [&](const auto& read) {
    return connection.WatchOperation(options.operation_id, read);
  };
  BELAY_ASSIGN_OR_RETURN(const v1::Operation operation, Follow(connection, watch, TextOutput(options)));
  return Conclude(operation, options);
}

Outcome CancelOperation(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const v1::Operation operation, Cancel(connection, options.operation_id));
  const bool too_late = IsFinal(operation) && operation.state() != v1::Operation::STATE_CANCELLED;
  TextOutput(options).Write(
      fmt::format("Operation {} {}.\n", Printable(operation.id()),
                  too_late ? "had already ended" : "was asked to stop. Nothing is undone"));
  if (!options.global.output.empty()) BELAY_RETURN_IF_ERROR(Print(operation, options.global.output));
  return Exit::kDone;
}

}  // namespace belay::cli
