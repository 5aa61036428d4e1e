// Finds the cluster's agent, or serves the API in this process, and makes calls. Errors keep their
// v1::Reason.
#pragma once

#include <absl/status/statusor.h>

#include <absl/functional/function_ref.h>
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

  // To the cluster of `config`, with no warning when its agent is silent.
  static absl::StatusOr<Connection> Open(kube::Config config, const GlobalOptions& options,
                                         IfSilent if_silent = IfSilent::kWorkLocally);

  // Sees to it that a change in ns() has all of the caller's rights, which impersonation can lose. The work
  // then moves into this process or, if it needs the agent's journal, the agent acts with the caller's token.
  absl::Status KeepRights(bool needs_journal);

  bool in_process() const { return local_ != nullptr; }
  // For the output of a command that reads the journal. Empty when the agent answers.
  std::string JournalNotice() const;
  // The same for an answer that the cluster alone can give. Empty too when no agent is installed.
  std::string NoticeIfSilent() const { return silence_.empty() ? "" : JournalNotice(); }
  // From the flags or else the context. Empty with --all-namespaces.
  const std::string& ns() const { return ns_; }
  // Calls end with Cancelled once `stop` is requested. It replaces any earlier token.
  void SetStop(std::stop_token stop) { stop_ = std::move(stop); }
  // Waits a moment for a broken connection. Left alone, gRPC takes one step of the handshake every 5 seconds.
  void Reconnect();

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(UnaryMethod<Request, Response> method, const Request& request) {
    Response response;
    BELAY_RETURN_IF_ERROR(WithLogin([&] {
      Rpc rpc(*this);
      return rpc.Convert((*stub_.*method)(&rpc.context, request, &response));
    }));
    return response;
  }

  // `read` is a Reader<Response>.
  template <typename Request, typename Response>
  absl::Status Stream(StreamMethod<Request, Response> method, const Request& request, const auto& read) {
    bool begun = false;
    absl::Status status;
    const absl::Status refusal = WithLogin([&] {
      Rpc rpc(*this);
      const auto stream = (*stub_.*method)(&rpc.context, request);
      status = absl::OkStatus();
      for (Response response; status.ok() && stream->Read(&response); begun = true) status = read(response);
      if (!status.ok()) rpc.context.TryCancel();
      status.Update(rpc.Convert(stream->Finish()));
      // An operation can end with any code.
      return begun ? absl::OkStatus() : status;
    });
    return begun ? status : refusal;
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

  Connection(kube::Client client, std::string helm) : client_(std::move(client)), helm_(std::move(helm)) {}

  // Makes a call, and again after a login if the agent does not know the caller.
  absl::Status WithLogin(absl::FunctionRef<absl::Status()> call);
  absl::Status LogIn();
  absl::Status WorkLocally(bool beside_agent);

  kube::Client client_;
  std::string helm_;
  std::string ns_;
  std::string silence_;  // Why an agent that is installed was not used.
  std::unique_ptr<api::LocalService> local_;
  std::unique_ptr<kube::Tunnel> tunnel_;
  std::shared_ptr<grpc::Channel> channel_;  // Null with no agent.
  std::unique_ptr<Stub> stub_;
  Metadata metadata_;
  std::stop_token stop_;
};

}  // namespace belay::cli
