#include "agent/kube/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <unistd.h>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/base/time.h"

namespace belay::kube {
namespace {

constexpr std::size_t kMaxCredentialBytes = std::size_t{1} << 20;
constexpr std::chrono::minutes kUnattendedPluginTimeout{2};

void SetUnlessEmpty(json& object, const char* key, const std::string& value) {
  if (!value.empty()) object[key] = value;
}

// A kubeconfig and an ExecCredential describe a cluster with the same fields.
json DescribeCluster(const Config& config) {
  json cluster = {{"server", config.server}};
  SetUnlessEmpty(cluster, "certificate-authority-data", absl::Base64Escape(config.ca_pem));
  SetUnlessEmpty(cluster, "tls-server-name", config.tls_server_name);
  SetUnlessEmpty(cluster, "proxy-url", config.proxy_url);
  if (config.insecure) cluster["insecure-skip-tls-verify"] = true;
  return cluster;
}

// The status of the ExecCredential that the plugin prints.
absl::StatusOr<json> RunPlugin(const ExecPlugin& plugin, const Config& config, const std::stop_token& stop) {
  const auto failure = [&](const std::string& cause) {
    return absl::UnauthenticatedError(fmt::format("exec plugin {}: {}", plugin.argv.front(), cause));
  };
  const bool interactive = plugin.interactive_mode != "Never" && isatty(STDIN_FILENO) == 1;
  if (!interactive && plugin.interactive_mode == "Always") return failure("it needs a terminal");
  json spec = {{"interactive", interactive}};
  if (plugin.provide_cluster_info) {
    spec["cluster"] = DescribeCluster(config);
    spec["cluster"]["config"] = ParseJson(plugin.cluster_config_json).value_or(json());
  }
  Command command{.argv = plugin.argv,
                  .env = plugin.env,
                  .interactive = interactive,
                  // A plugin that waits for a login in a browser prints the address there.
                  .shows_errors = true,
                  .max_output_bytes = kMaxCredentialBytes,
                  .stop = stop};
  if (!interactive) command.timeout = kUnattendedPluginTimeout;
  command.env["KUBERNETES_EXEC_INFO"] =
      DumpJson({{"apiVersion", plugin.api_version}, {"kind", "ExecCredential"}, {"spec", spec}});

  const absl::StatusOr<CommandResult> result = Run(command);
  if (absl::IsCancelled(result.status())) return result.status();
  if (absl::IsNotFound(result.status())) {
    return failure(plugin.install_hint.empty() ? "not found" : "not found. " + plugin.install_hint);
  }
  if (!result.ok()) return failure(Message(result.status()));
  if (result->exit_code != 0) return failure(fmt::format("exit status {}", result->exit_code));
  const json answer = ParseJson(result->out).value_or(json());
  if (Text(answer, "/kind") != "ExecCredential" || Text(answer, "/apiVersion") != plugin.api_version) {
    return failure("it printed no ExecCredential of " + plugin.api_version);
  }
  const bool has_certificate = !Text(answer, "/status/clientCertificateData").empty();
  if (has_certificate == Text(answer, "/status/clientKeyData").empty() ||
      (!has_certificate && Text(answer, "/status/token").empty())) {
    return failure("it must print a token, or a certificate with its key");
  }
  return At(answer, "/status");
}

}  // namespace

absl::StatusOr<Credentials> CredentialSource::Get(const std::stop_token& stop) {
  if (!config_.exec && !config_.token_file.empty()) return FromTokenFile();
  if (!config_.exec) return config_.rotating ? config_.rotating() : config_.credentials;
  const auto latest = latest_.Take(stop);
  if (!latest) return absl::CancelledError("the request was stopped");
  if (latest->credentials && Now() < latest->expiry) return *latest->credentials;
  BELAY_ASSIGN_OR_RETURN(const json status, RunPlugin(*config_.exec, config_, stop));
  latest->expiry = ParseTime(Text(status, "/expirationTimestamp")).value_or(Time::max());
  return latest->credentials.emplace(Credentials{
      Text(status, "/token"), Text(status, "/clientCertificateData"), Text(status, "/clientKeyData")});
}

bool CredentialSource::Reject(const Credentials& refused) {
  if (config_.rotating) return config_.rotating() != refused;
  if (!config_.exec) return !config_.token_file.empty();
  if (const auto latest = latest_.Take(); latest->credentials == refused) latest->credentials.reset();
  return true;
}

absl::StatusOr<Credentials> CredentialSource::FromTokenFile() {
  absl::StatusOr<std::string> token = ReadFile(config_.token_file, kMaxCredentialBytes);
  if (token.ok()) absl::StripAsciiWhitespace(&*token);
  const auto latest = latest_.Take();
  if (token.ok() && !token->empty()) latest->credentials.emplace(config_.credentials).token = *token;
  // A file that is being replaced can be missing or empty for a moment.
  if (latest->credentials) return *latest->credentials;
  if (!config_.credentials.token.empty()) return config_.credentials;
  return absl::UnauthenticatedError(token.ok() ? config_.token_file.string() + " holds no token"
                                               : Message(token.status()));
}

std::string ToKubeconfig(const Config& config, const Credentials& credentials,
                         const std::optional<Identity>& identity) {
  json user = json::object();
  SetUnlessEmpty(user, "token", credentials.token);
  SetUnlessEmpty(user, "client-certificate-data", absl::Base64Escape(credentials.certificate_pem));
  SetUnlessEmpty(user, "client-key-data", absl::Base64Escape(credentials.key_pem));
  if (identity) {
    user.update(
        {{"as", identity->user}, {"as-groups", identity->groups}, {"as-user-extra", identity->extra}});
    SetUnlessEmpty(user, "as-uid", identity->uid);
  }
  const auto only = [](const char* kind, const json& fields) {
    return json::array({{{"name", "belay"}, {kind, fields}}});
  };
  return DumpJson(
      {{"apiVersion", "v1"},
       {"kind", "Config"},
       {"clusters", only("cluster", DescribeCluster(config))},
       {"users", only("user", user)},
       {"contexts", only("context", {{"cluster", "belay"}, {"user", "belay"}, {"namespace", config.ns}})},
       {"current-context", "belay"}});
}

std::string AccessKey(const Config& config) {
  const ExecPlugin plugin = config.exec.value_or(ExecPlugin());
  return DumpJson({ToKubeconfig(config, config.credentials, config.impersonate), config.token_file.string(),
                   plugin.api_version, plugin.argv, plugin.env, plugin.provide_cluster_info,
                   plugin.cluster_config_json});
}

}  // namespace belay::kube
