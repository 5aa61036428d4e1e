// Finds the cluster's agent, or serves the API in this process, and makes calls. Errors keep their
// v1::Reason.
#pragma once

#include <absl/status/statusor.h>

#include <iosfwd>
#include <stop_token>

#include "agent/api/server.h"
#include "agent/base/status.h"
#include "agent/cli/options.h"
#include "agent/kube/tunnel.h"
#include "belay/v1/service.grpc.pb.h"

namespace belay::cli {

using Stub = v1::BelayService::Stub;
template <typename Request, typename Response>
using UnaryMethod = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);
template <typename Request, typename Response>
using StreamMethod = std::unique_ptr<grpc::ClientReader<Response>> (Stub::*)(grpc::ClientContext*,
                                                                             const Request&);
using Metadata = std::vector<std::pair<std::string, std::string>>;

// What to do when an agent holds the Lease and does not answer.
enum class IfSilent : bool { kWorkLocally, kFail };

class Connection {
 public:
  // Takes one message of a stream. An error ends the call, which returns it.
  template <typename Message>
  using Reader = std::function<absl::Status(const Message&)>;

  static absl::StatusOr<Connection> Open(const GlobalOptions& options,
                                         IfSilent if_silent = IfSilent::kWorkLocally);

  bool in_process() const { return local_ != nullptr; }
  // From the flags or else the context. Empty with --all-namespaces.
  const std::string& ns() const { return ns_; }
  // Calls end with Cancelled once `stop` is requested. It replaces any earlier token.
  void SetStop(std::stop_token stop) { stop_ = std::move(stop); }
  // Waits a moment for a broken connection. Left alone, gRPC takes one step of the handshake every 5 seconds.
  void Reconnect();

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(UnaryMethod<Request, Response> method, const Request& request) {
    Rpc rpc(*this);
    Response response;
    BELAY_RETURN_IF_ERROR(rpc.Convert((*stub_.*method)(&rpc.context, request, &response)));
    return response;
  }

  // `read` is a Reader<Response>.
  template <typename Request, typename Response>
  absl::Status Stream(StreamMethod<Request, Response> method, const Request& request, const auto& read) {
    Rpc rpc(*this);
    const auto stream = (*stub_.*method)(&rpc.context, request);
    absl::Status status;
    for (Response response; status.ok() && stream->Read(&response);) status = read(response);
    if (!status.ok()) rpc.context.TryCancel();
    status.Update(rpc.Convert(stream->Finish()));
    return status;
  }

  // Makes the changing call that `action` plans.
  absl::Status Start(const v1::PlanRequest& action, const v1::OperationOptions& options,
                     const Reader<v1::Operation>& read);
  absl::Status WatchOperation(const std::string& id, const Reader<v1::Operation>& read);
  absl::StatusOr<v1::ImportJournalResponse> ImportJournal(std::istream& input);

 private:
  // The context of one call, which the stop token cancels.
  struct Rpc {
    explicit Rpc(const Connection& connection);
    absl::Status Convert(const grpc::Status& status) const;

    grpc::ClientContext context;
    std::stop_callback<std::function<void()>> cancel;
  };

  Connection() = default;

  std::string ns_;
  std::unique_ptr<api::LocalService> local_;
  std::unique_ptr<kube::Tunnel> tunnel_;
  std::shared_ptr<grpc::Channel> channel_;  // Null with no agent.
  std::unique_ptr<Stub> stub_;
  Metadata metadata_;
  std::stop_token stop_;
};

}  // namespace belay::cli
