#include "agent/cli/connection.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <istream>

#include "agent/api/endpoint.h"
#include "agent/api/logins.h"
#include "agent/api/service.h"
#include "agent/base/crypto.h"
#include "agent/base/files.h"
#include "agent/cli/terminal.h"
#include "agent/kube/client.h"
#include "agent/kube/lease.h"
#include "agent/kube/proxy.h"
#include "agent/model/containers.h"
#include "agent/model/policy.h"
#include "agent/operations/action.h"

namespace belay::cli {
namespace {

constexpr auto kAnswerWithin = std::chrono::seconds(2);
constexpr auto kAnswerThroughTunnelWithin = std::chrono::seconds(5);
constexpr std::size_t kChunkBytes = std::size_t{1} << 20;

// Empty when no agent is installed. Until one is, most users may not read the Lease.
absl::StatusOr<std::optional<kube::LeaseState>> FindAgent(const kube::Client& client) {
  auto lease = kube::ReadLease(client, kSystemNamespace, kLeaseName);
  if (absl::IsNotFound(lease.status()) || absl::IsPermissionDenied(lease.status())) return std::nullopt;
  return lease;
}

absl::StatusOr<Metadata> MetadataFor(const kube::Client& client, const kube::Credentials& credentials) {
  Metadata metadata;
  if (!credentials.token.empty()) metadata.emplace_back("authorization", "Bearer " + credentials.token);
  if (const std::optional<kube::Identity>& identity = client.impersonated()) {
    metadata.emplace_back(api::kImpersonateUser, identity->user);
    for (const std::string& group : identity->groups) metadata.emplace_back(api::kImpersonateGroup, group);
  }
  for (const auto& [key, value] : metadata) {
    if (!std::ranges::all_of(value, absl::ascii_isprint))
      return InvalidArgument("gRPC allows only printable ASCII in the {} header", key);
  }
  return metadata;
}

// `tunnel`, unless it is null, takes the place of `address`.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address, const kube::Tunnel* tunnel,
                                                    const std::string& ca,
                                                    const kube::Credentials& credentials) {
  if (address.empty() || ca.empty()) return Unavailable("it has not published its address and CA yet");
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(api::kServerName);
  arguments.SetMaxReceiveMessageSize(api::kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 1 << 20);  // A failure's message travels in a trailer.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  const std::size_t colon = address.rfind(':');
  const std::string proxy =
      tunnel == nullptr ? kube::ProxyFor("https", address.substr(0, colon), address.substr(colon + 1)) : "";
  proxy.empty() ? arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0)
                : arguments.SetString(GRPC_ARG_HTTP_PROXY, proxy);
  const auto tls = grpc::SslCredentials({.pem_root_certs = ca,
                                         .pem_private_key = credentials.key_pem,
                                         .pem_cert_chain = credentials.certificate_pem});
  const std::string target =
      tunnel == nullptr ? "dns:///" + address : "unix-abstract:" + tunnel->socket_name();
  std::shared_ptr<grpc::Channel> channel = grpc::CreateCustomChannel(target, tls, arguments);

  const auto patience = tunnel == nullptr ? kAnswerWithin : kAnswerThroughTunnelWithin;
  const auto deadline = std::chrono::system_clock::now() + patience;
  for (auto state = channel->GetState(true); state != GRPC_CHANNEL_READY; state = channel->GetState(true)) {
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || state == GRPC_CHANNEL_SHUTDOWN) {
      if (tunnel != nullptr) BELAY_RETURN_IF_ERROR(tunnel->status());
      // A channel tells why it failed only through a call.
      grpc::ClientContext context;
      context.set_deadline(deadline);
      v1::GetOperationResponse unused;
      const std::string why = Stub(channel).GetOperation(&context, {}, &unused).error_message();
      channel.reset();
      // An access proxy's certificate is none of the cluster's, and the caller can log in without it.
      if (!credentials.certificate_pem.empty()) {
        if (auto plain = Dial(address, tunnel, ca, {}); plain.ok()) return plain;
      }
      return absl::UnavailableError(why);
    }
    if (!channel->WaitForStateChange(state, deadline))
      return Unavailable("no connection within {} s", patience.count());
  }
  return channel;
}

absl::StatusOr<std::unique_ptr<kube::Tunnel>> OpenTunnel(const kube::Client& client,
                                                         const std::string& service) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(service, '/');
  return kube::Tunnel::Open(
      client, fmt::format("/api/v1/namespaces/{}/services/{}:metrics/proxy{}", kube::EscapeUrl(parts.first),
                          kube::EscapeUrl(parts.second), api::kTunnelPath));
}

absl::StatusOr<std::filesystem::path> LocalJournal(const kube::Config& config) {
  std::filesystem::path state = GetEnv("XDG_STATE_HOME");
  if (state.empty() && !GetEnv("HOME").empty()) state = GetEnv("HOME") + "/.local/state";
  if (state.empty()) return FailedPrecondition("set HOME or XDG_STATE_HOME: belay keeps its journal there");
  return state / "belay" / Sha256Hex(config.server + "\n" + config.ca_pem).substr(0, 16);
}

}  // namespace

Connection::Rpc::Rpc(const Connection& connection)
    : cancel(connection.stop_, [this] { context.TryCancel(); }) {
  for (const auto& [key, value] : connection.metadata_) context.AddMetadata(key, value);
}

absl::Status Connection::Rpc::Convert(const grpc::Status& status) const {
  if (status.ok()) return absl::OkStatus();
  const grpc::string_ref* trailer = FindOrNull(context.GetServerTrailingMetadata(), api::kReasonTrailer);
  v1::Reason reason = v1::REASON_UNSPECIFIED;
  const absl::Status error(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  const bool has_reason = trailer != nullptr && v1::Reason_Parse({trailer->begin(), trailer->end()}, &reason);
  return has_reason ? operations::WithReason(error, reason) : error;
}

absl::StatusOr<Connection> Connection::Open(const GlobalOptions& options, IfSilent if_silent) {
  BELAY_ASSIGN_OR_RETURN(kube::Config config, kube::LoadConfig(options.kube));
  BELAY_ASSIGN_OR_RETURN(Connection connection, Open(std::move(config), options, if_silent));
  if (!connection.silence_.empty())
    Warn(connection.silence_ + "\nGoing on without it, with this machine's journal.");
  return connection;
}

absl::StatusOr<Connection> Connection::Open(kube::Config config, const GlobalOptions& options,
                                            IfSilent if_silent) {
  const kube::Client own(std::move(config));
  const kube::Client client =
      options.as.empty() ? own : own.As({.user = options.as, .groups = options.as_groups});
  Connection connection(client, options.helm);
  if (!options.all_namespaces) connection.ns_ = options.ns.empty() ? client.config().ns : options.ns;

  // Never undone, so that closing the last channel does not wait for gRPC's threads.
  grpc_init();
  // Every failure also comes back as a status.
  gpr_set_log_function([](gpr_log_func_args*) {});

  kube::LeaseState lease;
  if (options.agent_ca.empty()) {
    BELAY_ASSIGN_OR_RETURN(const std::optional<kube::LeaseState> found, FindAgent(own));
    lease = found.value_or(lease);
    // An agent that stops frees its Lease.
    if (found && lease.holder.empty() && options.agent.empty())
      connection.silence_ = "the agent is installed, and is not running";
  } else {
    BELAY_ASSIGN_OR_RETURN(lease.annotations[api::kCaAnnotation], ReadFile(options.agent_ca, kChunkBytes));
  }
  const std::string ca = lease.annotations[api::kCaAnnotation];
  const bool named = !options.agent.empty();
  if (named && ca.empty()) {
    return Unavailable(
        "cannot verify the agent at {}: no agent has published a CA in this cluster; pass --agent-ca FILE",
        options.agent);
  }
  if (named || !lease.holder.empty()) {
    const std::string address = named ? options.agent : lease.annotations[api::kAddressAnnotation];
    BELAY_ASSIGN_OR_RETURN(const kube::Credentials credentials, client.CurrentCredentials());
    const std::string& service = lease.annotations[api::kTunnelAnnotation];
    if (!named && !service.empty() && !own.config().in_cluster) {
      BELAY_ASSIGN_OR_RETURN(connection.tunnel_, OpenTunnel(own, service));
    }
    const auto channel = Dial(address, connection.tunnel_.get(), ca, credentials);
    if (channel.ok()) {
      BELAY_ASSIGN_OR_RETURN(connection.metadata_, MetadataFor(client, credentials));
      connection.channel_ = *channel;
      connection.stub_ = v1::BelayService::NewStub(*channel);
      // Rancher's token opens other clusters too, so this one's agent is not shown it.
      if (own.server().find("/k8s/clusters/") != std::string::npos) BELAY_RETURN_IF_ERROR(connection.LogIn());
      return connection;
    }
    connection.silence_ =
        fmt::format("the agent at {} does not answer: {}", address, Message(channel.status()));
    connection.tunnel_.reset();
  }
  if (!connection.silence_.empty() && (named || if_silent == IfSilent::kFail))
    return absl::UnavailableError(connection.silence_);
  BELAY_RETURN_IF_ERROR(connection.WorkLocally(/*beside_agent=*/false));
  return connection;
}

std::string Connection::JournalNotice() const {
  if (!in_process()) return "";
  return fmt::format("{}, so this comes from the cluster as it is now and from this machine's journal, {}.",
                     silence_.empty() ? "No agent is installed" : "The agent does not answer",
                     silence_.empty() ? "which has only what commands here have seen"
                                      : "and lacks what only the agent's journal has");
}

absl::Status Connection::WorkLocally(bool beside_agent) {
  BELAY_ASSIGN_OR_RETURN(const std::filesystem::path journal, LocalJournal(client_.config()));
  BELAY_ASSIGN_OR_RETURN(local_, api::LocalService::Start(client_, journal, helm_, beside_agent));
  stub_ = v1::BelayService::NewStub(local_->channel());
  channel_.reset();
  metadata_.clear();
  return absl::OkStatus();
}

// The Login is made with --as, so it names that user already.
absl::Status Connection::LogIn() {
  BELAY_ASSIGN_OR_RETURN(const std::string token, api::LogIn(client_));
  metadata_ = {{"authorization", "Bearer " + token}};
  return absl::OkStatus();
}

absl::Status Connection::WithLogin(absl::FunctionRef<absl::Status()> call) {
  absl::Status status = call();
  if (!absl::IsUnauthenticated(status) || in_process()) return status;
  if (const absl::Status login = LogIn(); !login.ok())
    return absl::UnauthenticatedError(
        fmt::format("{}, and a login through the API server failed: {}", Message(status), Message(login)));
  return call();
}

absl::Status Connection::KeepRights(bool needs_journal) {
  if (in_process()) return absl::OkStatus();
  v1::GetCallerRequest request;
  request.set_namespace_(ns_);
  const auto loses_rights = [&] {
    // An older agent cannot say, and any other error shows in the call that follows.
    const auto caller = Call(&Stub::GetCaller, request);
    if (!caller.ok() || caller->rights_size() == api::kRightsToChange) return false;
    return std::ranges::any_of(api::RightsToChange(client_, ns_).value_or(std::vector<std::string>()),
                               [&](const std::string& right) { return !Contains(caller->rights(), right); });
  };
  if (!loses_rights()) return absl::OkStatus();
  if (needs_journal) {
    metadata_.emplace_back(api::kLendToken, "true");
    if (!loses_rights()) return absl::OkStatus();
  }
  Warn(
      "the agent cannot act with your rights, so this process makes the change, with this machine's "
      "journal.");
  return WorkLocally(/*beside_agent=*/true);
}

void Connection::Reconnect() {
  if (channel_) channel_->WaitForConnected(std::chrono::system_clock::now() + kAnswerWithin);
}

absl::Status Connection::Start(const v1::PlanRequest& action, const v1::OperationOptions& options,
                               const Reader<v1::Operation>& read) {
  const auto start = [&]<typename Request, typename Response>(StreamMethod<Request, Response> method,
                                                              const auto& spec) {
    Request request;
    request.set_namespace_(action.namespace_());
    request.set_name(action.name());
    *request.mutable_spec() = spec;
    *request.mutable_options() = options;
    return Stream(method, request, [&](const Response& response) { return read(response.operation()); });
  };
  if (action.has_apply()) return start(&Stub::Apply, action.apply());
  if (action.has_rollback()) return start(&Stub::Rollback, action.rollback());
  if (action.has_recover()) return start(&Stub::Recover, action.recover());
  if (action.has_permit()) return start(&Stub::Permit, action.permit());
  if (action.has_revoke_permit()) return start(&Stub::RevokePermit, action.revoke_permit());
  if (action.has_let_go()) return start(&Stub::LetGo, action.let_go());
  if (action.has_teardown()) return start(&Stub::Delete, action.teardown());
  if (action.has_restore()) return start(&Stub::Restore, action.restore());
  if (action.has_empty_trash()) return start(&Stub::EmptyTrash, action.empty_trash());
  return InvalidArgument("the request names no action");
}

absl::Status Connection::WatchOperation(const std::string& id, const Reader<v1::Operation>& read) {
  v1::WatchOperationRequest request;
  request.set_id(id);
  return Stream(&Stub::WatchOperation, request, [&](const auto& each) { return read(each.operation()); });
}

absl::StatusOr<v1::ImportJournalResponse> Connection::ImportJournal(std::istream& input) {
  // The input cannot be sent twice, so any login comes first.
  if (!in_process()) Call(&Stub::GetCaller, v1::GetCallerRequest()).IgnoreError();
  Rpc rpc(*this);
  v1::ImportJournalResponse response;
  const auto stream = stub_->ImportJournal(&rpc.context, &response);
  v1::ImportJournalRequest request;
  std::string& chunk = *request.mutable_chunk();
  do {
    chunk.resize(kChunkBytes);
    chunk.resize(input.read(chunk.data(), kChunkBytes).gcount());
  } while (!chunk.empty() && stream->Write(request));
  stream->WritesDone();
  BELAY_RETURN_IF_ERROR(rpc.Convert(stream->Finish()));
  return response;
}

}  // namespace belay::cli
