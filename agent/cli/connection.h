// Finds the cluster's agent, or serves the API in this process, and makes calls. Errors keep their
// v1::Reason.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <iosfwd>
#include <memory>
#include <stop_token>
#include <string>

#include "agent/cli/options.h"
#include "belay/v1/service.pb.h"

namespace belay::cli {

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

  // Gathers every page.
  absl::StatusOr<v1::ListReleasesResponse> Call(v1::ListReleasesRequest request);
  absl::StatusOr<v1::GetReleaseResponse> Call(const v1::GetReleaseRequest& request);
  absl::StatusOr<v1::GetHistoryResponse> Call(const v1::GetHistoryRequest& request);
  absl::StatusOr<v1::DiffRevisionsResponse> Call(const v1::DiffRevisionsRequest& request);
  absl::StatusOr<v1::PlanResponse> Call(const v1::PlanRequest& request);
  absl::StatusOr<v1::GetOperationResponse> Call(const v1::GetOperationRequest& request);
  absl::StatusOr<v1::ListOperationsResponse> Call(const v1::ListOperationsRequest& request);
  absl::StatusOr<v1::CancelOperationResponse> Call(const v1::CancelOperationRequest& request);
  absl::StatusOr<v1::VerifyJournalResponse> Call(const v1::VerifyJournalRequest& request);
  absl::StatusOr<v1::DiagnoseResponse> Call(const v1::DiagnoseRequest& request);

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

  std::unique_ptr<State> state_;
};

}  // namespace belay::cli
