#include "agent/kube/config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <system_error>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/helm/manifest.h"

namespace belay::kube {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFileBytes = std::size_t{8} << 20;

// A cluster, user or context, with the folder of the file that defined it. Untrusted text has no folder.
struct Entry {
  json fields;
  std::optional<fs::path> folder;

  std::string Get(const std::string& key) const { return Text(fields, "/" + key); }

  absl::StatusOr<fs::path> Path(const std::string& key) const {
    if (!folder) return absl::InvalidArgumentError(key + " names a file, which this kubeconfig may not do");
    return *folder / Get(key);
  }

  // From KEY-data, or else from the file at KEY.
  absl::StatusOr<std::string> Pem(const std::string& key) const {
    std::string encoded = Get(key + "-data");
    std::erase_if(encoded, absl::ascii_isspace);
    std::string pem;
    if (!absl::Base64Unescape(encoded, &pem)) return absl::InvalidArgumentError(key + "-data is not base64");
    if (!pem.empty() || Get(key).empty()) return pem;
    BELAY_ASSIGN_OR_RETURN(const fs::path path, Path(key));
    return ReadFile(path, kMaxFileBytes);
  }
};

absl::StatusOr<bool> Switch(const json& fields, const std::string& key) {
  const std::string word = absl::AsciiStrToLower(Text(fields, "/" + key));
  if (word == "true" || word == "yes" || word == "y" || word == "on") return true;
  if (word.empty() || word == "false" || word == "no" || word == "n" || word == "off") return false;
  return absl::InvalidArgumentError(key + " must be true or false");
}

absl::Status ReadCluster(const Entry& cluster, Config& config) {
  config.server = cluster.Get("server");
  while (config.server.ends_with('/')) config.server.pop_back();
  if (config.server.empty()) return InvalidArgument("it has no server");
  if (config.server.find("://") == std::string::npos) config.server.insert(0, "https://");
  if (!config.server.starts_with("https://") && !config.server.starts_with("http://"))
    return InvalidArgument("its server must be an https or http URL");
  config.tls_server_name = cluster.Get("tls-server-name");
  config.proxy_url = cluster.Get("proxy-url");
  BELAY_ASSIGN_OR_RETURN(config.ca_pem, cluster.Pem("certificate-authority"));
  BELAY_ASSIGN_OR_RETURN(config.insecure, Switch(cluster.fields, "insecure-skip-tls-verify"));
  if (config.insecure && !config.ca_pem.empty())
    return InvalidArgument("it has both a certificate authority and insecure-skip-tls-verify");
  return absl::OkStatus();
}

absl::StatusOr<ExecPlugin> ReadExec(const Entry& user, const Entry& cluster) {
  if (!user.folder) return InvalidArgument("exec runs a program, which this kubeconfig may not do");
  const json& exec = At(user.fields, "/exec");
  ExecPlugin plugin{.api_version = Text(exec, "/apiVersion"),
                    .argv = Texts(exec, "/args"),
                    .install_hint = Text(exec, "/installHint"),
                    .interactive_mode = Text(exec, "/interactiveMode")};
  std::string command = Text(exec, "/command");
  if (command.empty() || plugin.api_version.empty())
    return InvalidArgument("exec needs a command and an apiVersion");
  if (command.find('/') != std::string::npos) command = (*user.folder / command).string();
  plugin.argv.insert(plugin.argv.begin(), command);
  for (const json& variable : At(exec, "/env"))
    plugin.env[Text(variable, "/name")] = Text(variable, "/value");
  BELAY_ASSIGN_OR_RETURN(plugin.provide_cluster_info, Switch(exec, "provideClusterInfo"));
  for (const json& extension : At(cluster.fields, "/extensions")) {
    if (Text(extension, "/name") == "client.authentication.k8s.io/exec") {
      plugin.cluster_config_json = DumpJson(At(extension, "/extension"));
    }
  }
  return plugin;
}

absl::Status ReadImpersonation(const Entry& user, Config& config) {
  Identity identity{
      .user = user.Get("as"), .groups = Texts(user.fields, "/as-groups"), .uid = user.Get("as-uid")};
  for (const auto& extra : At(user.fields, "/as-user-extra").items()) {
    identity.extra[extra.key()] = Texts(extra.value(), "");
  }
  if (identity.user.empty() && (!identity.groups.empty() || !identity.uid.empty() || !identity.extra.empty()))
    return InvalidArgument("as-groups, as-uid and as-user-extra need a user in `as`");
  if (!identity.user.empty()) config.impersonate = std::move(identity);
  return absl::OkStatus();
}

absl::Status ReadUser(const Entry& user, const Entry& cluster, Config& config) {
  BELAY_RETURN_IF_ERROR(ReadImpersonation(user, config));
  // kubectl, too, sends no credentials over plain HTTP.
  if (config.server.starts_with("http://")) return absl::OkStatus();
  Credentials& credentials = config.credentials;
  credentials.token = user.Get("token");
  absl::StripAsciiWhitespace(&credentials.token);
  BELAY_ASSIGN_OR_RETURN(credentials.certificate_pem, user.Pem("client-certificate"));
  BELAY_ASSIGN_OR_RETURN(credentials.key_pem, user.Pem("client-key"));
  if (credentials.certificate_pem.empty() != credentials.key_pem.empty())
    return InvalidArgument("client-certificate and client-key go together");
  if (!user.Get("tokenFile").empty()) {
    BELAY_ASSIGN_OR_RETURN(config.token_file, user.Path("tokenFile"));
  }
  if (credentials != Credentials{} || !config.token_file.empty()) return absl::OkStatus();
  if (!At(user.fields, "/exec").is_null()) {
    BELAY_ASSIGN_OR_RETURN(config.exec, ReadExec(user, cluster));
  } else if (!At(user.fields, "/auth-provider").is_null() || !user.Get("username").empty()) {
    return InvalidArgument(
        "auth-provider and passwords are not supported; use a token, a client certificate or an exec plugin");
  }
  return absl::OkStatus();
}

// Several kubeconfigs as one: the first to define a name, or the current context, wins.
class Merged {
 public:
  bool empty() const { return entries_.empty(); }

  absl::Status Add(std::string_view text, const std::optional<fs::path>& folder) {
    if (text.size() > kMaxFileBytes)
      return ResourceExhausted("longer than the limit of {} bytes", kMaxFileBytes);
    BELAY_ASSIGN_OR_RETURN(const json document, helm::ParseSettings(text));
    if (!document.is_null() && !document.is_object()) return InvalidArgument("it is not a YAML map");
    if (current_context_.empty()) current_context_ = Text(document, "/current-context");
    for (const std::string kind : {"cluster", "user", "context"}) {
      const json& items = At(document, fmt::format("/{}s", kind));
      if (!items.empty() && !items.is_array()) return absl::InvalidArgumentError(kind + "s must be a list");
      std::set<std::string> names;
      for (const json& item : items) {
        const std::string name = Text(item, "/name");
        if (!names.insert(name).second) return InvalidArgument("{} \"{}\" is defined twice", kind, name);
        entries_.try_emplace({kind, name}, Entry{At(item, "/" + kind), folder});
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddFile(const fs::path& path) {
    BELAY_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
    std::error_code ignored;
    return WithContext(Add(text, fs::absolute(path, ignored).parent_path()), "kubeconfig " + path.string());
  }

  std::vector<std::string> ContextNames() const {
    std::vector<std::string> names;
    for (const auto& [kind, name] : std::views::keys(entries_)) {
      if (kind == "context" && !name.empty()) names.push_back(name);
    }
    return names;
  }

  absl::StatusOr<Config> Resolve(const std::string& chosen_context) const {
    const std::string& name = chosen_context.empty() ? current_context_ : chosen_context;
    if (name.empty())
      return InvalidArgument("the kubeconfig has no current-context; name one with --context");
    BELAY_ASSIGN_OR_RETURN(const Entry context, Find("context", name));
    Config config;
    if (!context.Get("namespace").empty()) config.ns = context.Get("namespace");
    BELAY_ASSIGN_OR_RETURN(const Entry cluster, Find("cluster", context.Get("cluster")));
    BELAY_RETURN_IF_ERROR(
        WithContext(ReadCluster(cluster, config), "kubeconfig cluster " + context.Get("cluster")));
    if (context.Get("user").empty()) return config;
    BELAY_ASSIGN_OR_RETURN(const Entry user, Find("user", context.Get("user")));
    BELAY_RETURN_IF_ERROR(
        WithContext(ReadUser(user, cluster, config), "kubeconfig user " + context.Get("user")));
    return config;
  }

 private:
  absl::StatusOr<Entry> Find(const std::string& kind, const std::string& name) const {
    const auto found = entries_.find({kind, name});
    if (found != entries_.end()) return found->second;
    return InvalidArgument("the kubeconfig has no {} \"{}\"", kind, name);
  }

  std::string current_context_;
  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

std::vector<std::string> DefaultFiles() {
  if (!GetEnv("KUBECONFIG").empty()) return absl::StrSplit(GetEnv("KUBECONFIG"), ':', absl::SkipEmpty());
  return GetEnv("HOME").empty() ? std::vector<std::string>() : std::vector{GetEnv("HOME") + "/.kube/config"};
}

absl::StatusOr<Merged> ReadKubeconfigs(const std::string& named) {
  Merged merged;
  if (!named.empty()) {
    BELAY_RETURN_IF_ERROR(merged.AddFile(named));
    return merged;
  }
  for (const std::string& file : DefaultFiles()) BELAY_RETURN_IF_ERROR(IgnoreNotFound(merged.AddFile(file)));
  return merged;
}

absl::StatusOr<Config> InClusterConfig(std::string host, const fs::path& service_account) {
  if (host.find(':') != std::string::npos) host = "[" + host + "]";
  Config config{.server = fmt::format("https://{}:{}", host, GetEnv("KUBERNETES_SERVICE_PORT")),
                .token_file = service_account / "token",
                .in_cluster = true};
  BELAY_ASSIGN_OR_RETURN(config.ca_pem, ReadFile(service_account / "ca.crt", kMaxFileBytes));
  BELAY_ASSIGN_OR_RETURN(config.ns, ReadFile(service_account / "namespace", kMaxFileBytes));
  absl::StripAsciiWhitespace(&config.ns);
  return config;
}

}  // namespace

Identity ToIdentity(const json& user) {
  Identity identity{Text(user, "/username"), Texts(user, "/groups"), Text(user, "/uid")};
  for (const auto& extra : At(user, "/extra").items()) identity.extra[extra.key()] = Texts(extra.value(), "");
  return identity;
}

absl::StatusOr<Config> LoadConfig(const ConfigOptions& options) {
  BELAY_ASSIGN_OR_RETURN(const Merged merged, ReadKubeconfigs(options.kubeconfig));
  if (!merged.empty() || !options.kubeconfig.empty() || !options.context.empty())
    return merged.Resolve(options.context);
  const std::string host = GetEnv("KUBERNETES_SERVICE_HOST");
  if (!host.empty()) return InClusterConfig(host, options.service_account);
  return NotFound("no cluster is configured in [{}]; set KUBECONFIG or pass --kubeconfig",
                  fmt::join(DefaultFiles(), ", "));
}

absl::StatusOr<std::vector<std::pair<std::string, absl::StatusOr<Config>>>> LoadContexts(
    const std::string& kubeconfig, std::vector<std::string> names) {
  BELAY_ASSIGN_OR_RETURN(const Merged merged, ReadKubeconfigs(kubeconfig));
  if (names.empty()) names = merged.ContextNames();
  if (names.empty()) return NotFound("the kubeconfig has no context; set KUBECONFIG or pass --kubeconfig");
  std::vector<std::pair<std::string, absl::StatusOr<Config>>> contexts;
  contexts.reserve(names.size());
  for (const std::string& name : names) contexts.emplace_back(name, merged.Resolve(name));
  return contexts;
}

absl::StatusOr<Config> ParseConfig(std::string_view kubeconfig) {
  Merged merged;
  BELAY_RETURN_IF_ERROR(WithContext(merged.Add(kubeconfig, std::nullopt), "kubeconfig"));
  return merged.Resolve("");
}

}  // namespace belay::kube
