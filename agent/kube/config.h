// Where the API server is and how to prove who we are, found the way kubectl finds it.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "agent/base/json.h"

namespace belay::kube {

struct Identity {
  std::string user;
  std::vector<std::string> groups;
  std::string uid;
  std::map<std::string, std::vector<std::string>> extra;
};
// As a SubjectAccessReview has it, and the journal.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Identity, user, groups, uid, extra)

// From Kubernetes' UserInfo.
Identity ToIdentity(const json& user);

// A bearer token, a client certificate with its key, both, or neither.
struct Credentials {
  std::string token;
  std::string certificate_pem;
  std::string key_pem;

  bool operator==(const Credentials&) const = default;
};

// A program that prints an ExecCredential.
struct ExecPlugin {
  std::string api_version;
  std::vector<std::string> argv;
  std::map<std::string, std::string> env;
  std::string install_hint;
  std::string interactive_mode;  // Never, IfAvailable or Always.
  bool provide_cluster_info = false;
  std::string cluster_config_json;  // The cluster's client.authentication.k8s.io/exec extension.
};

struct Config {
  std::string server;  // With a scheme, and no slash at the end.
  std::string ca_pem;  // Empty for the system's roots.
  std::string tls_server_name;
  std::string proxy_url;
  bool insecure = false;

  Credentials credentials;
  std::filesystem::path token_file;       // Read for each request, because it rotates.
  std::function<Credentials()> rotating;  // Likewise, for credentials that are kept in memory.
  std::optional<ExecPlugin> exec;
  std::optional<Identity> impersonate;

  std::string ns = "default";
  bool in_cluster = false;
};

struct ConfigOptions {
  std::string kubeconfig;  // --kubeconfig
  std::string context;     // --context
  std::filesystem::path service_account = "/var/run/secrets/kubernetes.io/serviceaccount";
};

// The first of: the named file, the files in KUBECONFIG merged, ~/.kube/config, the pod's service account.
absl::StatusOr<Config> LoadConfig(const ConfigOptions& options = {});

// The contexts with these names, or with none every context, in the order given or else by name. The files
// are found as by LoadConfig, and read once.
absl::StatusOr<std::vector<std::pair<std::string, absl::StatusOr<Config>>>> LoadContexts(
    const std::string& kubeconfig, std::vector<std::string> names);

// Of the current context. The text counts as untrusted, as a Secret's is, and may name neither files nor an
// exec plugin.
absl::StatusOr<Config> ParseConfig(std::string_view kubeconfig);

}  // namespace belay::kube
