#include "agent/kube/client.h"

#include <absl/strings/ascii.h>

#include "agent/base/status.h"
#include "agent/kube/credentials.h"
#include "agent/kube/transport.h"

namespace belay::kube {
namespace {

constexpr int kMaxRetries = 10;

absl::StatusOr<std::vector<std::string>> HeadersFor(const Request& request, const Credentials& credentials,
                                                    const std::optional<Identity>& identity) {
  std::vector<std::pair<std::string, std::string>> fields;
  if (identity) {
    if (identity->user.empty()) return InvalidArgument("cannot act as a user with no name");
    fields.emplace_back("Impersonate-User", identity->user);
    if (!identity->uid.empty()) fields.emplace_back("Impersonate-Uid", identity->uid);
    for (const std::string& group : identity->groups) fields.emplace_back("Impersonate-Group", group);
    for (const auto& [key, values] : identity->extra) {
      for (const std::string& value : values)
        fields.emplace_back("Impersonate-Extra-" + EscapeUrl(key), value);
    }
  }
  fields.emplace_back("Accept", request.accept);
  if (request.method != "GET") fields.emplace_back("Content-Type", request.content_type);
  if (!credentials.token.empty()) fields.emplace_back("Authorization", "Bearer " + credentials.token);

  std::vector<std::string> headers;
  for (const auto& [name, value] : fields) {
    // A line break would start another header, and the server trims spaces, which would name someone else.
    if (std::ranges::any_of(value, absl::ascii_iscntrl) || value.starts_with(' ') || value.ends_with(' '))
      return InvalidArgument("the value for {} has a control character, or a space at one end", name);
    headers.push_back(value.empty() ? name + ";" : name + ": " + value);  // libcurl's spelling of "empty".
  }
  return headers;
}

absl::StatusOr<std::string> ObjectPath(const Target& target) {
  if (target.name.empty()) return InvalidArgument("a request for one of {} has no name", target.plural);
  return PathOf(target);
}

absl::StatusOr<json> SendForJson(const Client& client, const absl::StatusOr<std::string>& path,
                                 Request request) {
  BELAY_ASSIGN_OR_RETURN(request.path, path);
  BELAY_ASSIGN_OR_RETURN(const std::string body, client.Send(request));
  if (absl::StatusOr<json> object = ParseJson(body); object.ok() && object->is_object()) return object;
  return Unavailable("the answer from {}{} is not a JSON object", client.server(), request.path);
}

Request Write(std::string method, std::string content_type, const json& body, WriteOptions options) {
  return {.method = std::move(method),
          .query = {{"fieldManager", std::string(options.field_manager)},
                    {"dryRun", options.dry_run ? "All" : ""}},
          .content_type = std::move(content_type),
          .body = DumpJson(body)};
}

}  // namespace

struct Client::Shared {
  const Config config;
  const Server in_process;
  CredentialSource credentials{config};
  Transport transport{config};
};

Client::Client(Config config, Server in_process)
    : shared_(std::make_shared<Shared>(std::move(config), std::move(in_process))),
      identity_(shared_->config.impersonate) {}

Client Client::Elsewhere(Config config) const { return Client(std::move(config), shared_->in_process); }

Client Client::As(Identity identity) const {
  Client copy = *this;
  copy.identity_ = std::move(identity);
  return copy;
}

Client Client::WithTimeout(std::chrono::milliseconds timeout) const {
  Client copy = *this;
  copy.timeout_ = timeout;
  return copy;
}

Client Client::WithStop(std::stop_token stop) const {
  Client copy = *this;
  copy.stop_ = std::move(stop);
  return copy;
}

const Config& Client::config() const { return shared_->config; }

absl::StatusOr<Credentials> Client::CurrentCredentials() const { return shared_->credentials.Get(stop_); }

absl::StatusOr<std::string> Client::RenderKubeconfig() const {
  // An identity that a request would refuse must not become a kubeconfig with this client's own rights.
  BELAY_RETURN_IF_ERROR(HeadersFor({}, {}, identity_).status());
  BELAY_ASSIGN_OR_RETURN(const Credentials credentials, CurrentCredentials());
  return ToKubeconfig(config(), credentials, identity_);
}

absl::StatusOr<json> Client::Get(const Target& target) const {
  return SendForJson(*this, ObjectPath(target), {});
}

absl::StatusOr<std::string> Client::GetText(const Target& target, const Query& query) const {
  BELAY_ASSIGN_OR_RETURN(std::string path, PathOf(target));
  return Send({.path = std::move(path), .query = query, .accept = "application/json, */*"});
}

absl::StatusOr<json> Client::GetMetadata(const Target& target) const {
  return SendForJson(
      *this, ObjectPath(target),
      {.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"});
}

absl::StatusOr<json> Client::Create(const Target& target, const json& object, WriteOptions options) const {
  return SendForJson(*this, PathOf(target.subresource.empty() ? target.Named("") : target),
                     Write("POST", "application/json", object, options));
}

absl::StatusOr<json> Client::Update(const Target& target, const json& object, WriteOptions options) const {
  return SendForJson(*this, ObjectPath(target), Write("PUT", "application/json", object, options));
}

absl::StatusOr<json> Client::MergePatch(const Target& target, const json& patch, WriteOptions options) const {
  return SendForJson(*this, ObjectPath(target),
                     Write("PATCH", "application/merge-patch+json", patch, options));
}

absl::StatusOr<json> Client::Apply(const Target& target, const json& object, WriteOptions options) const {
  Request request = Write("PATCH", "application/apply-patch+yaml", object, options);
  request.query.emplace_back("force", "true");
  return SendForJson(*this, ObjectPath(target), std::move(request));
}

absl::Status Client::Delete(const Target& target, const DeleteOptions& options) const {
  BELAY_ASSIGN_OR_RETURN(std::string path, ObjectPath(target));
  json body = {{"apiVersion", "v1"}, {"kind", "DeleteOptions"}, {"propagationPolicy", "Background"}};
  if (!options.uid.empty()) body["preconditions"]["uid"] = options.uid;
  if (!options.resource_version.empty()) body["preconditions"]["resourceVersion"] = options.resource_version;
  // The server ignores the query of a DELETE that has a body.
  if (options.dry_run) body["dryRun"] = json::array({"All"});
  return Send({.method = "DELETE", .path = std::move(path), .body = DumpJson(body)}).status();
}

// The attempts at one request.
class Client::Call {
 public:
  explicit Call(const Client& client) : client_(client), left_(client.timeout_) {}

  absl::StatusOr<Attempt> Next(const Request& request) {
    // A person's time at a login prompt doesn't count against the timeout.
    BELAY_ASSIGN_OR_RETURN(credentials_, client_.CurrentCredentials());
    BELAY_ASSIGN_OR_RETURN(auto headers, HeadersFor(request, credentials_, client_.identity_));
    start_ = Clock::now();
    return Attempt{credentials_, std::move(headers), left_};
  }

  // The pause before the next attempt, or the error that ends the request.
  absl::StatusOr<std::chrono::seconds> Failed(const Response& response) {
    left_ -= std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - start_);
    if (response.code == 401 && !std::exchange(refreshed_, true) &&
        client_.shared_->credentials.Reject(credentials_)) {
      return std::chrono::seconds(0);
    }
    const bool invited = response.code == 429 || (response.code >= 500 && response.retry_after.count() > 0);
    const std::chrono::seconds pause = std::max(response.retry_after, std::chrono::seconds(1));
    if (!invited || retries_++ >= kMaxRetries || pause >= left_)
      return ErrorFrom(response.code, response.body);
    left_ -= pause;
    return pause;
  }

  void Stream(const Request& request, const std::shared_ptr<TaskGroup>& tasks,
              const std::function<void(absl::Status)>& on_end) {
    const absl::StatusOr<Attempt> attempt = Next(request);
    if (!attempt.ok()) return on_end(attempt.status());
    client_.shared_->transport.Stream(
        request, *attempt, tasks, [=, call = *this](const absl::StatusOr<Response>& response) mutable {
          if (!response.ok() || response->ok()) return on_end(response.status());
          const absl::StatusOr<std::chrono::seconds> pause = call.Failed(*response);
          if (!pause.ok()) return on_end(pause.status());
          tasks->Post([=]() mutable { call.Stream(request, tasks, on_end); }, *pause);
        });
  }

 private:
  const Client& client_;
  std::chrono::milliseconds left_;
  Credentials credentials_;
  Clock::time_point start_;
  int retries_ = 0;
  bool refreshed_ = false;
};

absl::StatusOr<std::string> Client::Send(const Request& request) const {
  if (!request.path.starts_with('/')) return InvalidArgument("a request's path must start with /");
  if (shared_->in_process) return shared_->in_process(request, timeout_, stop_);
  for (Call call(*this);;) {
    BELAY_ASSIGN_OR_RETURN(const Attempt attempt, call.Next(request));
    BELAY_ASSIGN_OR_RETURN(Response response, shared_->transport.Exchange(request, attempt, stop_));
    if (response.ok()) return std::move(response.body);
    BELAY_ASSIGN_OR_RETURN(const std::chrono::seconds pause, call.Failed(response));
    if (!Pause(pause, stop_)) return absl::CancelledError("the request was stopped");
  }
}

void Client::Stream(const Request& request, const std::shared_ptr<TaskGroup>& tasks,
                    const std::function<void(absl::Status)>& on_end) const {
  shared_->in_process ? on_end(Send(request).status()) : Call(*this).Stream(request, tasks, on_end);
}

}  // namespace belay::kube
