// Finds the cluster's agent, or serves the API in this process, and makes calls. Errors keep their
// v1::Reason.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <iosfwd>
#include <memory>
#include <stop_token>
#include <string>

#include "agent/base/status.h"
#include "agent/cli/options.h"
#include "belay/v1/service.grpc.pb.h"

namespace belay::cli {

using Stub = v1::BelayService::Stub;

// What to do when an agent holds the Lease and does not answer.
enum class IfSilent : bool { kWorkLocally, kFail };

class Connection {
 public:
  // Takes one message of a stream. An error ends the call, which returns it.
  template <typename Message>
  using Reader = std::function<absl::Status(const Message&)>;

  static absl::StatusOr<Connection> Open(const GlobalOptions& options,
                                         IfSilent if_silent = IfSilent::kWorkLocally);
  Connection(Connection&& other) noexcept;
  ~Connection();

  bool in_process() const;
  // From the flags or else the context. Empty with --all-namespaces.
  const std::string& ns() const;
  // Calls end with Cancelled once `stop` is requested. It replaces any earlier token.
  void SetStop(std::stop_token stop);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                                const Request& request) {
    Response response;
    BELAY_RETURN_IF_ERROR(
        Invoke([&](Stub& stub, auto* context) { return (stub.*method)(context, request, &response); }));
    return response;
  }

  // Makes the changing call that `action` plans.
  absl::Status Start(const v1::PlanRequest& action, const v1::OperationOptions& options,
                     const Reader<v1::Operation>& read);
  absl::Status WatchOperation(const std::string& id, const Reader<v1::Operation>& read);
  absl::Status WatchReleases(const Reader<v1::Release>& read);
  absl::Status ExportJournal(const Reader<std::string>& read);
  absl::StatusOr<v1::ImportJournalResponse> ImportJournal(std::istream& input);

 private:
  struct State;
  explicit Connection(std::unique_ptr<State> state);
  absl::Status Invoke(const std::function<grpc::Status(Stub&, grpc::ClientContext*)>& call);

  std::unique_ptr<State> state_;
};

}  // namespace belay::cli
