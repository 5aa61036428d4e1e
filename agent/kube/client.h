// Requests to a Kubernetes API server.
//
// Errors carry the server's message. 400 and 422 are InvalidArgument, 401 Unauthenticated, 403
// PermissionDenied, 404 NotFound, 409 AlreadyExists (a create) or Aborted (a conflict), 410 OutOfRange.
// 429, 5xx, timeouts and broken connections are Unavailable; such a write may have been made.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/base/json.h"
#include "agent/base/scheduler.h"
#include "agent/kube/config.h"
#include "agent/kube/target.h"

namespace belay::kube {

struct WriteOptions {
  bool dry_run = false;
  std::string_view field_manager = "belay";
};

// Dependents go in the background. There is no grace period here, so no delete can be forced.
struct DeleteOptions {
  std::string uid;               // When set, another install gives Aborted.
  std::string resource_version;  // When set, a changed object gives Aborted.
  bool dry_run = false;
};

// For what Client's named methods don't cover.
struct Request {
  std::string method = "GET";
  std::string path;  // Already escaped; see PathOf.
  Query query;
  std::string accept = "application/json";
  std::string content_type = "application/json";
  std::string body;
  // Receives a successful response piece by piece, with no size cap; the first piece may be empty.
  // An error ends the request.
  std::function<absl::Status(std::string_view)> on_data;
};

// Cheap to copy and thread-safe. Copies share credentials and connections.
class Client {
 public:
  // Answers requests in place of an API server, as in the simulation.
  using Server = std::function<absl::StatusOr<std::string>(const Request&, std::chrono::milliseconds timeout,
                                                           const std::stop_token&)>;

  explicit Client(Config config, Server in_process = nullptr);

  // A client of another cluster, which the same in-process server answers if there is one.
  Client Elsewhere(Config config) const;
  // Acts with `identity`'s rights, in place of any impersonation so far. An empty user fails every request.
  Client As(Identity identity) const;
  // Bounds each request, retries included. The default is 30 seconds.
  Client WithTimeout(std::chrono::milliseconds timeout) const;
  // Requests end at once with Cancelled when `stop` is requested. It replaces any earlier token.
  Client WithStop(std::stop_token stop) const;

  const Config& config() const;
  const std::string& server() const { return config().server; }
  const std::optional<Identity>& impersonated() const { return identity_; }

  // Runs the exec plugin or reads the token file if need be.
  absl::StatusOr<Credentials> CurrentCredentials() const;
  // A self-contained kubeconfig that acts as this client does. It holds secrets.
  absl::StatusOr<std::string> RenderKubeconfig() const;

  absl::StatusOr<json> Get(const Target& target) const;
  absl::StatusOr<std::string> GetText(const Target& target, const Query& query = {}) const;
  // A PartialObjectMetadata: no spec, status or data crosses the network.
  absl::StatusOr<json> GetMetadata(const Target& target) const;

  // Posts to the collection, or to the subresource if there is one. The name comes from `object`.
  absl::StatusOr<json> Create(const Target& target, const json& object, WriteOptions options = {}) const;
  // Conditional on the resourceVersion and uid in `object`.
  absl::StatusOr<json> Update(const Target& target, const json& object, WriteOptions options = {}) const;
  // Conditional when `patch` has metadata.resourceVersion.
  absl::StatusOr<json> MergePatch(const Target& target, const json& patch, WriteOptions options = {}) const;
  // Server-side apply, which takes over conflicting fields.
  absl::StatusOr<json> Apply(const Target& target, const json& object, WriteOptions options = {}) const;
  // Like Get, Update and the patches, it refuses a target with no name: it never deletes a collection.
  absl::Status Delete(const Target& target, const DeleteOptions& options = {}) const;

  // The response's body, of at most 256 MiB. Follows Retry-After up to 10 times within the timeout.
  absl::StatusOr<std::string> Send(const Request& request) const;

  // Send for a GET with `on_data`, which takes no thread while the server is silent. Call it from one of
  // `tasks`, which has a limit of 1 and then runs `on_data` and `on_end`. Stop it before this client is
  // destroyed.
  void Stream(const Request& request, const std::shared_ptr<TaskGroup>& tasks,
              const std::function<void(absl::Status)>& on_end) const;

 private:
  struct Shared;
  class Call;

  std::shared_ptr<Shared> shared_;
  std::optional<Identity> identity_;
  std::chrono::milliseconds timeout_ = std::chrono::seconds(30);
  std::stop_token stop_;
};

}  // namespace belay::kube
