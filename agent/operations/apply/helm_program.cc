#include "agent/operations/apply/helm_program.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <cstdlib>

#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/base/text.h"
#include "agent/helm/rendered.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/helm_memory.h"

namespace belay::operations {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTokenRefresh{10};
constexpr std::size_t kMaxErrorBytes = 2000;
constexpr std::size_t kKeptErrorBytes = std::size_t{256} << 10;
constexpr std::size_t kRedactedErrorBytes = std::size_t{16} << 10;

std::map<std::string, std::string> Environment(const fs::path& folder) {
  std::map<std::string, std::string> env = {{"HOME", folder / "home"},
                                            {"TMPDIR", folder},
                                            {"KUBECONFIG", folder / "no-kubeconfig"},
                                            {"HELM_PLUGINS", folder / "no-plugins"},
                                            {"HELM_REGISTRY_CONFIG", folder / "no-registries"},
                                            // Go then collects its garbage before that counts against it.
                                            {"GOMEMLIMIT", std::to_string(HelmMemoryLimit() / 2)}};
  for (const char* name : {"PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy",
                           "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
    if (const char* value = std::getenv(name)) env[name] = value;
  }
  return env;
}

// Helm reads a token file again every minute, so a wait can outlast the token that it began with.
void KeepTokenFresh(TaskGroup& tasks, const kube::Client& client, const MemoryFile& file) {
  const auto refresh = [&tasks, &client, &file] {
    // After a failure the last token stays, and Helm reports it if that has expired.
    if (auto credentials = client.WithStop(tasks.stop_token()).CurrentCredentials(); credentials.ok()) {
      // One write replaces the whole of the old token, and Helm trims the spaces.
      std::string& token = credentials->token;
      token.resize(std::max(token.size(), file.size()), ' ');
      std::ignore = pwrite(file.descriptor().get(), token.data(), token.size(), 0);
    }
    KeepTokenFresh(tasks, client, file);
  };
  tasks.Post(refresh, kTokenRefresh);
}

struct HelmAccess {
  MemoryFile kubeconfig;
  MemoryFile token;
};

absl::StatusOr<HelmAccess> AccessOf(const kube::Client& client) {
  BELAY_ASSIGN_OR_RETURN(const std::string text, client.RenderKubeconfig());
  BELAY_ASSIGN_OR_RETURN(json config, ParseJson(text));
  json& user = config["users"][0]["user"];
  HelmAccess access;
  BELAY_ASSIGN_OR_RETURN(access.token, MemoryFile::Create(Text(user, "/token")));
  if (user.contains("token")) {
    user.erase("token");
    user["tokenFile"] = access.token.path();
  }
  BELAY_ASSIGN_OR_RETURN(access.kubeconfig, MemoryFile::Create(DumpJson(config)));
  return access;
}

}  // namespace

absl::StatusOr<HelmProgram> HelmProgram::Create(const std::string& program) {
  BELAY_ASSIGN_OR_RETURN(TempDir folder, TempDir::Create());
  const bool is_path = program.find('/') != std::string::npos;
  return HelmProgram(is_path ? fs::absolute(program).string() : program, std::move(folder));
}

std::string HelmProgram::Add(std::string name, MemoryFile file) {
  return files_.emplace_back(std::move(name), std::move(file)).second.path();
}

absl::StatusOr<std::string> HelmProgram::Add(std::string name, std::string_view bytes) {
  BELAY_ASSIGN_OR_RETURN(MemoryFile file, MemoryFile::Create(bytes));
  return Add(std::move(name), std::move(file));
}

absl::Status HelmProgram::SetRegistryLogins(std::string_view config) {
  BELAY_ASSIGN_OR_RETURN(registry_logins_, Add("registries.json", config));
  return absl::OkStatus();
}

std::string HelmProgram::Explain(std::string_view errors) const {
  constexpr std::string_view kMark = "\nError: ";
  std::string text = "\n" + std::string(errors);
  // What comes before is warnings, which can quote values.
  if (const auto start = text.find(kMark); start != std::string::npos) {
    text.erase(0, start + kMark.size());
  } else if (errors.size() >= kKeptErrorBytes) {
    return fmt::format("Helm failed after more than {} KiB of warnings", kKeptErrorBytes >> 10);
  }
  std::vector<std::pair<std::string, std::string>> replacements = {
      {folder().string() + "/", ""},
      {"INSTALLATION FAILED: ", ""},
      {"UPGRADE FAILED: ", ""},
      {" (try 'helm repo update')", ""},
      {"Use --debug flag to render out invalid YAML", ""}};
  for (const auto& [name, file] : files_) replacements.emplace_back(file.path(), name);
  // The API server answers a patch that it cannot decode with the whole object, live data included.
  if (const auto dump = text.find("Invalid value: \"{"); dump != std::string::npos) {
    const auto end = text.rfind("}\": ");
    const bool closed = end != std::string::npos && end > dump;
    text.replace(dump, closed ? end + 2 - dump : std::string::npos, "Invalid value");
  }
  text = redactor_.Redact(std::string_view(text).substr(0, kRedactedErrorBytes));
  text = std::string(absl::StripAsciiWhitespace(absl::StrReplaceAll(text, replacements)));
  if (text.size() > kMaxErrorBytes) text = text.substr(0, kMaxErrorBytes) + "...";
  return AsUtf8(text);
}

absl::StatusOr<MemoryFile> HelmProgram::Run(const HelmCall& call) const {
  BELAY_ASSIGN_OR_RETURN(const std::unique_ptr<HelmSeat> seat, HelmSeat::Take(call.changes, call.stop));
  BELAY_ASSIGN_OR_RETURN(MemoryFile output, MemoryFile::Create());
  Command command{.argv = {program_},
                  .env = Environment(folder()),
                  .replace_env = true,
                  .cwd = folder(),
                  .input = call.input,
                  .timeout = call.timeout,
                  .max_output_bytes = helm::kMaxRenderedBytes,
                  .stop = call.stop,
                  .output_file = &output.descriptor(),
                  .kept_error_bytes = kKeptErrorBytes,
                  .watch = std::bind_front(&HelmSeat::Watch, seat.get())};
  for (const auto& [name, file] : files_) command.descriptors.push_back(file.descriptor().get());
  if (!registry_logins_.empty()) command.env["HELM_REGISTRY_CONFIG"] = registry_logins_;
  Append(command.argv, call.verb);
  Append(command.argv, call.flags);
  command.argv.emplace_back("--");
  Append(command.argv, call.operands);

  HelmAccess access;
  TaskGroup refresher(1);
  if (call.client != nullptr) {
    BELAY_ASSIGN_OR_RETURN(access, AccessOf(*call.client));
    command.env["KUBECONFIG"] = access.kubeconfig.path();
    Append(command.descriptors, {access.kubeconfig.descriptor().get(), access.token.descriptor().get()});
    KeepTokenFresh(refresher, *call.client, access.token);
  }
  const auto result = belay::Run(command);
  refresher.Stop();

  if (absl::IsResourceExhausted(result.status()) && output.size() >= helm::kMaxRenderedBytes) {
    return ResourceExhausted(
        "the chart's files, the values and what they render come to more than the limit of {} MiB",
        helm::kMaxRenderedBytes >> 20);
  }
  if (absl::IsNotFound(result.status()))
    return FailedPrecondition("this needs Helm 3 or 4: {}", Message(result.status()));
  BELAY_RETURN_IF_ERROR(result.status());
  if (result->exit_code == 0) return output;
  const std::string why = Explain(result->err);
  return absl::UnknownError(why.empty() ? fmt::format("Helm ended with status {}", result->exit_code) : why);
}

absl::StatusOr<bool> HelmProgram::HasServerSideApply() const {
  BELAY_ASSIGN_OR_RETURN(const MemoryFile output, Run({.verb = {"version"}, .flags = {"--short"}}));
  BELAY_ASSIGN_OR_RETURN(const std::string version, output.Read());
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
