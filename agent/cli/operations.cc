// Follows an operation to its end, and the commands about operations.

#include "agent/base/status.h"
#include "agent/cli/commands.h"
#include "agent/cli/progress.h"
#include "agent/cli/render.h"
#include "agent/operations/action.h"

namespace belay::cli {
namespace {

constexpr auto kReattachFor = std::chrono::seconds(60);
constexpr auto kReattachEvery = std::chrono::milliseconds(250);

bool IsBrokenStream(const absl::Status& status) {
  return status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status);
}

absl::StatusOr<v1::Operation> Cancel(Connection& connection, const std::string& id) {
  v1::CancelOperationRequest request;
  request.set_id(id);
  BELAY_ASSIGN_OR_RETURN(const auto response, connection.Call(&Stub::CancelOperation, request));
  return response.operation();
}

// The operation once it has ended. An error means that its end was not seen.
absl::StatusOr<v1::Operation> AwaitEnd(Connection& connection, const Stream& stream, const Output& output) {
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
    connection.Reconnect();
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
  return Unavailable("lost track of operation {}: {}\n{}", operation.id(), Message(status), next);
}

Outcome WatchOperation(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  const Stream watch = [&](const auto& read) {
    return connection.WatchOperation(options.operation_id, read);
  };
  return Follow(connection, watch, options);
}

Outcome CancelOperation(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const v1::Operation operation, Cancel(connection, options.operation_id));
  const bool too_late = IsFinal(operation) && operation.state() != v1::Operation::STATE_CANCELLED;
  TextOutput(options).Write(
      fmt::format("Operation {} {}.\n", Printable(operation.id()),
                  too_late ? "had already ended" : "was asked to stop. Nothing is undone"));
  return Show(options, operation, "");
}

}  // namespace

Output TextOutput(const Options& options) { return Output(options.global.output.empty() ? stdout : stderr); }

Outcome Show(const Options& options, const google::protobuf::Message& message, const std::string& text) {
  const std::string& format = options.global.output;
  BELAY_RETURN_IF_ERROR(format.empty() ? Print(text) : Print(message, format));
  return Exit::kDone;
}

Exit ExitFor(const absl::Status& error) {
  return operations::IsRefusal(error) ? Exit::kRefused : Exit::kError;
}

Outcome Follow(Connection& connection, const Stream& stream, const Options& options) {
  const Output output = TextOutput(options);
  BELAY_ASSIGN_OR_RETURN(const v1::Operation operation, AwaitEnd(connection, stream, output));
  output.Write(RenderTeardown(operation.teardown(), output.style()));
  if (!operation.result().empty()) output.Write(Indented(operation.result(), ""));
  if (!options.global.output.empty()) BELAY_RETURN_IF_ERROR(Print(operation, options.global.output));
  if (operation.state() == v1::Operation::STATE_SUCCEEDED) return Exit::kDone;
  const absl::Status failure = operations::ToStatus(operation.failure());
  return failure.ok() ? absl::CancelledError("the operation did not finish") : failure;
}

void AddOperations(Subcommand root, Options& options) {
  const Subcommand operations =
      root.Add("operations", ListOperations, "List, show, follow or cancel operations");
  operations.Add("list", ListOperations, "List operations, newest first (the default)").Release(options);
  for (const Subcommand command :
       {operations.Add("get", ShowOperation, "Show an operation with its plan and progress"),
        operations.Add("watch", WatchOperation, "Follow an operation to its end"),
        operations.Add("cancel", CancelOperation, "Ask an operation to stop; nothing is undone")}) {
    command.Text("ID", options.operation_id, "", "The operation").Name().Required();
  }
}

}  // namespace belay::cli
