#include "agent/api/server.h"

#include <grpc/grpc_security.h>
#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include "adapters/adapters.h"
#include "agent/api/core.h"
#include "agent/api/endpoint.h"
#include "agent/api/gate.h"
#include "agent/api/open_services.h"
#include "agent/api/service.h"
#include "agent/base/files.h"
#include "agent/base/status.h"

namespace belay::api {

// gRPC's C++ credentials either never change or poll files. Its C layer asks at each new connection.
class RenewableCredentials final : public grpc::ServerCredentials {
 public:
  RenewableCredentials(http::KeyPair key_pair, std::string client_ca)
      : takes_certificates_(!client_ca.empty()),
        key_pair_(std::move(key_pair)),
        client_ca_(std::move(client_ca)) {}

  void SetKeyPair(http::KeyPair key_pair) {
    const MutexLock lock(mutex_);
    key_pair_ = std::move(key_pair);
    changed_ = true;
  }

  void SetClientCa(std::string client_ca) {
    const MutexLock lock(mutex_);
    if (client_ca.empty() || client_ca == client_ca_) return;
    client_ca_ = std::move(client_ca);
    changed_ = true;
  }

  // belay authenticates inside each call.
  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  static grpc_ssl_certificate_config_reload_status Fetch(void* self,
                                                         grpc_ssl_server_certificate_config** config) {
    auto& credentials = *static_cast<RenewableCredentials*>(self);
    const MutexLock lock(credentials.mutex_);
    if (!std::exchange(credentials.changed_, false)) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair{credentials.key_pair_.private_key.c_str(),
                                          credentials.key_pair_.certificate.c_str()};
    // gRPC aborts without roots, even where it asks no client for a certificate.
    const std::string& roots =
        credentials.takes_certificates_ ? credentials.client_ca_ : credentials.key_pair_.certificate;
    *config = grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const auto request = takes_certificates_ ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                                             : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(request, Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  const bool takes_certificates_;
  Mutex mutex_;
  http::KeyPair key_pair_ ABSL_GUARDED_BY(mutex_);
  std::string client_ca_ ABSL_GUARDED_BY(mutex_);
  bool changed_ ABSL_GUARDED_BY(mutex_) = true;
};

namespace {

constexpr int kMaxThreads = 256;
constexpr int kMaxCallsPerConnection = 256;
// The last resort, when several users send large requests at once: past it, gRPC ends calls.
// It counts spare room in its buffers too, so one message of 30 MiB can take 44.
constexpr std::size_t kMaxBufferBytes = std::size_t{60} << 20;

const kube::Target kClientCa{"", "v1", "configmaps", "kube-system", "extension-apiserver-authentication"};
std::string ClientCaOf(const json& config_map) { return Text(config_map, "/data/client-ca-file"); }

void Stop(const std::unique_ptr<grpc::Server>& server) {
  if (server != nullptr) server->Shutdown(std::chrono::system_clock::now());
}

class InProcessServer final : public LocalService {
 public:
  InProcessServer(const kube::Client& client, std::unique_ptr<journal::Journal> journal,
                  const std::filesystem::path& dir, const std::string& helm, bool beside_agent)
      : core_(client, std::move(journal), runtime::kDefaultKeptRevisions, helm),
        runner_(core_.context, dir / "locks") {
    core_.context.beside_agent = beside_agent;
  }
  ~InProcessServer() override { Stop(server_); }

  absl::Status Start() {
    const kube::Client& client = core_.context.client;
    BELAY_ASSIGN_OR_RETURN(adapters::Adapters adapters, adapters::MakeAdapters(client, client, {}));
    sources::AddAll(core_.inventory, client, core_.discovery, std::move(adapters));
    BELAY_RETURN_IF_ERROR(core_.inventory.Load());
    BELAY_RETURN_IF_ERROR(runner_.Load());
    service_ = MakeService(core_.context, runner_, [this](const grpc::ServerContext&) { return Self(); });
    server_ = grpc::ServerBuilder()
                  .RegisterService(service_.get())
                  .SetMaxReceiveMessageSize(kMaxMessageBytes)
                  .BuildAndStart();
    return absl::OkStatus();
  }

  std::shared_ptr<grpc::Channel> channel() override {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    return server_->InProcessChannel(arguments);
  }

 private:
  operations::Caller Self() {
    const kube::Client& client = core_.context.client;
    std::call_once(named_, [&] {
      const auto review = client.WithTimeout(std::chrono::seconds(2))
                              .Create({"authentication.k8s.io", "v1", "selfsubjectreviews"}, json::object());
      if (review.ok()) name_ = Text(*review, "/status/userInfo/username");
    });
    return {name_, client};
  }

  Core core_;
  operations::Runner runner_;
  std::once_flag named_;
  std::string name_ = "the kubeconfig's user";  // Kubernetes can tell the name from 1.28.
  std::shared_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Server::~Server() { Stop(server_); }

absl::Status Server::Listen(const std::string& listen, http::KeyPair key_pair, operations::Context& context,
                            operations::Runner& runner, Logins& logins) {
  const absl::StatusOr<json> authentication = context.client.Get(kClientCa);
  if (!authentication.ok())
    spdlog::warn("the API will accept tokens alone: {}", Message(authentication.status()));
  credentials_ = std::make_shared<RenewableCredentials>(std::move(key_pair),
                                                        ClientCaOf(authentication.value_or(nullptr)));
  service_ = std::make_shared<Gate>(context, runner,
                                    std::bind_front(Authenticate, std::cref(context), std::ref(logins)));
  open_services_ = MakeOpenServices();
  TempDir::RemoveAbandoned();

  grpc::ServerBuilder builder;
  builder.AddListeningPort(listen.starts_with(':') ? "[::]" + listen : listen, credentials_, &port_)
      .RegisterService(service_.get())
      .RegisterService(open_services_.get())
      .SetMaxReceiveMessageSize(kMaxMessageBytes)
      // ReadMessage inflates, within its limit.
      .AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0)
      // Probing widens what a client may send before anyone reads it, from 64 KiB to many MiB for each call.
      .AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0)
      .AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection)
      .SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads).Resize(kMaxBufferBytes))
      .SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 1)
      .AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, 32 << 10)  // A token with many groups passes 8 KiB.
      .AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) return absl::UnavailableError("cannot listen on " + listen);

  if (!authentication.ok()) return absl::OkStatus();
  const auto see = [this](const json* item) { credentials_->SetClientCa(item ? ClientCaOf(*item) : ""); };
  client_ca_watcher_.emplace(context.client, kClientCa, kube::ListOptions{}, kube::OnObject(see));
  return absl::OkStatus();
}

void Server::SetKeyPair(http::KeyPair key_pair) { credentials_->SetKeyPair(std::move(key_pair)); }

absl::StatusOr<std::unique_ptr<LocalService>> LocalService::Start(const kube::Client& client,
                                                                  const std::filesystem::path& journal_dir,
                                                                  const std::string& helm,
                                                                  bool beside_agent) {
  BELAY_ASSIGN_OR_RETURN(auto journal, journal::Journal::Open({.dir = journal_dir}));
  auto server =
      std::make_unique<InProcessServer>(client, std::move(journal), journal_dir, helm, beside_agent);
  BELAY_RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace belay::api
