#include "agent/operations/apply/helm_program.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <cstdlib>
#include <fstream>

#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/base/text.h"
#include "agent/model/containers.h"

namespace belay::operations {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTokenRefresh{10};
constexpr std::size_t kMaxErrorBytes = 2000;
// Shorter texts are too often part of the message itself.
constexpr std::size_t kMinConcealedBytes = 6;
constexpr const char* kKubeconfig = "kubeconfig";
constexpr const char* kToken = "token";

std::map<std::string, std::string> Environment(const fs::path& folder) {
  std::map<std::string, std::string> env = {{"HOME", folder / "home"},
                                            {"TMPDIR", folder},
                                            {"KUBECONFIG", folder / kKubeconfig},
                                            {"HELM_PLUGINS", folder / "no-plugins"},
                                            {"HELM_REGISTRY_CONFIG", folder / HelmProgram::kRegistriesFile}};
  for (const char* name : {"PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy",
                           "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
    if (const char* value = std::getenv(name)) env[name] = value;
  }
  return env;
}

// Helm reads a token file again every minute, so a wait can outlast the token that it began with.
void KeepTokenFresh(TaskGroup& tasks, const kube::Client& client, const fs::path& file) {
  const auto refresh = [&tasks, &client, file] {
    // After a failure the last token stays, and Helm reports it if that has expired.
    const auto credentials = client.WithStop(tasks.stop_token()).CurrentCredentials();
    if (credentials.ok()) WriteFileAtomically(file, credentials->token).IgnoreError();
    KeepTokenFresh(tasks, client, file);
  };
  tasks.Post(refresh, kTokenRefresh);
}

}  // namespace

absl::StatusOr<HelmProgram> HelmProgram::Create(const std::string& program) {
  BELAY_ASSIGN_OR_RETURN(TempDir folder, TempDir::Create());
  const bool is_path = program.find('/') != std::string::npos;
  return HelmProgram(is_path ? fs::absolute(program).string() : program, std::move(folder));
}

absl::Status HelmProgram::Write(const fs::path& path, std::string_view bytes) const {
  std::error_code error;
  fs::create_directories((folder() / path).parent_path(), error);
  std::ofstream file(folder() / path, std::ios::binary);
  file << bytes;
  file.close();
  if (!error && file) return absl::OkStatus();
  if (!error) error.assign(errno, std::generic_category());
  return absl::InternalError(fmt::format("cannot write {} for Helm: {}", path.string(), error.message()));
}

void HelmProgram::Conceal(std::string text) {
  if (text.size() >= kMinConcealedBytes) concealed_.push_back(std::move(text));
}

void HelmProgram::ConcealQuoted(const std::string& text) {
  for (const char quote : {'\'', '"', '`'}) Conceal(quote + text + quote);
}

absl::Status HelmProgram::WriteKubeconfig(const kube::Client& client) const {
  BELAY_ASSIGN_OR_RETURN(const std::string text, client.RenderKubeconfig());
  BELAY_ASSIGN_OR_RETURN(json config, ParseJson(text));
  json& user = config["users"][0]["user"];
  if (user.contains("token")) {
    BELAY_RETURN_IF_ERROR(WriteFileAtomically(folder() / kToken, Text(user, "/token")));
    user.erase("token");
    user["tokenFile"] = folder() / kToken;
  }
  return WriteFileAtomically(folder() / kKubeconfig, DumpJson(config));
}

std::string HelmProgram::Explain(std::string_view errors) const {
  constexpr std::string_view kMark = "\nError: ";
  std::string text = "\n" + std::string(errors);
  // What comes before is warnings, which can quote values.
  if (const auto start = text.find(kMark); start != std::string::npos) text.erase(0, start + kMark.size());
  std::vector<std::pair<std::string, std::string>> replacements = {
      {folder().string() + "/", ""},
      {"INSTALLATION FAILED: ", ""},
      {"UPGRADE FAILED: ", ""},
      {" (try 'helm repo update')", ""},
      {"Use --debug flag to render out invalid YAML", ""}};
  for (const std::string& secret : concealed_) replacements.emplace_back(secret, "(redacted)");
  text = std::string(absl::StripAsciiWhitespace(absl::StrReplaceAll(text, replacements)));
  // The API server answers a patch that it cannot decode with the whole object, live data included.
  if (const auto dump = text.find("Invalid value: \"{"); dump != std::string::npos) {
    const auto end = text.rfind("}\": ");
    const bool closed = end != std::string::npos && end > dump;
    text.replace(dump, closed ? end + 2 - dump : std::string::npos, "Invalid value");
  }
  if (text.size() > kMaxErrorBytes) text = text.substr(0, kMaxErrorBytes) + "...";
  return AsUtf8(text);
}

absl::StatusOr<std::string> HelmProgram::Run(const HelmCall& call) const {
  Command command{.argv = {program_},
                  .env = Environment(folder()),
                  .replace_env = true,
                  .cwd = folder(),
                  .input = call.input,
                  .timeout = call.timeout,
                  .stop = call.stop};
  Append(command.argv, call.verb);
  Append(command.argv, call.flags);
  command.argv.emplace_back("--");
  Append(command.argv, call.operands);

  TaskGroup refresher(1);
  if (call.client != nullptr) {
    BELAY_RETURN_IF_ERROR(WriteKubeconfig(*call.client));
    KeepTokenFresh(refresher, *call.client, folder() / kToken);
  }
  auto result = belay::Run(command);
  refresher.Stop();
  for (const char* name : {kKubeconfig, kToken}) {
    std::error_code ignored;
    fs::remove(folder() / name, ignored);
  }

  if (absl::IsNotFound(result.status()))
    return FailedPrecondition("this needs Helm 3 or 4: {}", Message(result.status()));
  BELAY_RETURN_IF_ERROR(result.status());
  if (result->exit_code == 0) return std::move(result->out);
  const std::string why = Explain(result->err);
  return absl::UnknownError(why.empty() ? fmt::format("Helm ended with status {}", result->exit_code) : why);
}

absl::StatusOr<bool> HelmProgram::HasServerSideApply() const {
  BELAY_ASSIGN_OR_RETURN(const std::string version, Run({.verb = {"version"}, .flags = {"--short"}}));
  return !version.starts_with("v3.");
}

bool Mentions(const absl::Status& status, std::initializer_list<std::string_view> phrases) {
  const std::string message = Message(status);
  return std::ranges::any_of(phrases,
                             [&](std::string_view text) { return message.find(text) != std::string::npos; });
}

absl::Status Classified(const absl::Status& status, absl::StatusCode otherwise) {
  if (!absl::IsUnknown(status)) return status;
  const std::string text = Message(status);
  if (Mentions(status, {"is forbidden: User "})) return absl::PermissionDeniedError(text);
  if (Mentions(status, {"cluster unreachable", "dial tcp "})) return absl::UnavailableError(text);
  if (Mentions(status, {"another operation (install/upgrade/rollback)", "release: already exists"}))
    return absl::AbortedError(text);
  if (Mentions(status, {"cannot be imported into the current release"}))
    return absl::FailedPreconditionError(text);
  return {otherwise, text};
}

}  // namespace belay::operations
