#include "agent/cli/chart.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"
#include "agent/base/json.h"
#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/base/text.h"
#include "agent/helm/ignore.h"
#include "agent/helm/manifest.h"

namespace belay::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

// Empty when the file is absent.
absl::StatusOr<std::string> ReadConfig(const fs::path& path) {
  absl::StatusOr<std::string> text = ReadFile(path, kMaxConfigBytes);
  if (absl::IsNotFound(text.status())) return "";
  return text;
}

// /dev/stdin cannot be opened when standard input is a socket.
absl::StatusOr<std::string> ReadStandardInput(std::size_t max_bytes) {
  std::string bytes(max_bytes + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stdin));
  if (bytes.size() > max_bytes) return ResourceExhausted("standard input is longer than {} bytes", max_bytes);
  if (std::ferror(stdin) != 0) return InvalidArgument("cannot read standard input");
  return bytes;
}

absl::Status TooLarge(const fs::path& chart) {
  return InvalidArgument("the chart {} is larger than the limit of {} MiB", chart.string(),
                         kMaxChartBytes >> 20);
}

// Follows symbolic links, as Helm does. It judges the size without reading any file.
absl::StatusOr<std::vector<fs::path>> ListChartFiles(const fs::path& root) {
  BELAY_ASSIGN_OR_RETURN(const std::string ignored, ReadConfig(root / ".helmignore"));
  BELAY_ASSIGN_OR_RETURN(const std::vector<helm::IgnoreRule> rules, helm::ParseIgnoreRules(ignored));
  std::vector<fs::path> files;
  std::uintmax_t bytes = 0;
  int entries = 0;
  try {
    for (fs::recursive_directory_iterator entry(root, fs::directory_options::follow_directory_symlink), end;
         entry != end; ++entry) {
      const fs::path path = entry->path().lexically_relative(root);
      if (helm::IsIgnored(rules, path, entry->is_directory())) {
        entry.disable_recursion_pending();
        continue;
      }
      if (++entries > kMaxChartEntries) {
        return InvalidArgument("the chart {} has more than {} files and folders", root.string(),
                               kMaxChartEntries);
      }
      if (entry->is_directory()) continue;
      if (!entry->is_regular_file() || !IsUtf8(path.native())) {
        return InvalidArgument("{} is not a regular file with a UTF-8 name", entry->path().string());
      }
      bytes += entry->file_size();
      if (bytes > kMaxChartBytes) return TooLarge(root);
      files.push_back(path);
    }
  } catch (const fs::filesystem_error& error) {
    return InvalidArgument("cannot read {}: {}",
                           error.path1().empty() ? root.string() : error.path1().string(),
                           error.code().message());
  }
  return files;
}

absl::Status NotThatVersion(const ChartOptions& options) {
  return InvalidArgument(
      "{} is not version {}; --version chooses only among the charts of a repository or registry",
      options.chart, options.version);
}

absl::StatusOr<v1::Chart> LoadFolder(const ChartOptions& options) {
  const fs::path root = options.chart;
  const absl::StatusOr<std::string> metadata = ReadFile(root / "Chart.yaml", kMaxConfigBytes);
  if (!metadata.ok()) return WithContext(metadata.status(), options.chart + " is not a chart");
  if (!options.version.empty()) {
    const absl::StatusOr<json> fields = helm::ParseSettings(*metadata);
    if (fields.ok() && Text(*fields, "/version") != options.version) return NotThatVersion(options);
  }
  BELAY_ASSIGN_OR_RETURN(const std::vector<fs::path> files, ListChartFiles(root));
  v1::Chart chart;
  auto& contents = *chart.mutable_folder()->mutable_files();
  for (const fs::path& file : files) {
    BELAY_ASSIGN_OR_RETURN(contents[file.string()], ReadFile(root / file, kMaxChartBytes));
  }
  return chart;
}

absl::StatusOr<v1::Chart> LoadArchive(const ChartOptions& options) {
  if (!options.version.empty() && !options.chart.ends_with("-" + options.version + ".tgz")) {
    return NotThatVersion(options);
  }
  absl::StatusOr<std::string> bytes = ReadFile(options.chart, kMaxChartBytes);
  if (absl::IsResourceExhausted(bytes.status())) return TooLarge(options.chart);
  BELAY_RETURN_IF_ERROR(bytes.status());
  if (!bytes->starts_with("\x1f\x8b")) {
    return InvalidArgument("{} is neither a chart's folder nor a packaged chart (.tgz)", options.chart);
  }
  v1::Chart chart;
  chart.set_archive(*std::move(bytes));
  return chart;
}

// What the flags say replaces what Helm has saved.
absl::Status ApplyAccessFlags(const ChartOptions& options, v1::SourceAccess& access) {
  if (!options.username.empty()) access.set_username(options.username);
  if (options.password_stdin) {
    BELAY_ASSIGN_OR_RETURN(const std::string password, ReadStandardInput(kMaxConfigBytes));
    access.set_password(password.substr(0, password.find_last_not_of("\r\n") + 1));
  }
  if (!options.ca_file.empty()) {
    BELAY_ASSIGN_OR_RETURN(*access.mutable_ca_certificates(), ReadFile(options.ca_file, kMaxConfigBytes));
  }
  if (!IsUtf8(access.ca_certificates())) return InvalidArgument("the CA file is not in PEM form");
  if (!IsUtf8(access.username() + access.password())) return InvalidArgument("the login is not UTF-8");
  return absl::OkStatus();
}

// Empty, for anonymous access, when the user has not logged in to `host`.
absl::StatusOr<v1::SourceAccess> RegistryLogin(const std::string& host, const fs::path& file) {
  v1::SourceAccess access;
  BELAY_ASSIGN_OR_RETURN(const std::string text, ReadConfig(file));
  if (text.empty()) return access;
  const json config = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) return InvalidArgument("{} is not a JSON object", file.string());
  const bool hub = host == "docker.io" || host == "registry-1.docker.io";
  const std::string key = hub ? "https://index.docker.io/v1/" : host;
  const json& auths = At(config, "/auths");
  const json& entry = Member(auths, auths.contains(key) ? key : "https://" + key);

  if (std::string login; absl::Base64Unescape(Text(entry, "/auth"), &login) && !login.empty()) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(login, absl::MaxSplits(':', 1));
    access.set_username(parts.first);
    access.set_password(parts.second);
    return access;
  }
  std::string helper = TextMap(config, "/credHelpers")[key];
  if (helper.empty()) helper = Text(config, "/credsStore");
  if (helper.empty()) return access;
  BELAY_ASSIGN_OR_RETURN(const CommandResult stored,
                         Run({.argv = {"docker-credential-" + helper, "get"}, .input = key}));
  const json login = json::parse(stored.out, nullptr, /*allow_exceptions=*/false);
  access.set_username(Text(login, "/Username"));
  access.set_password(Text(login, "/Secret"));
  return access;
}

absl::StatusOr<v1::Chart> FromRegistry(const ChartOptions& options, const HelmConfig& helm) {
  v1::Chart chart;
  v1::OciChart& oci = *chart.mutable_oci();
  oci.set_reference(options.chart);
  oci.set_version(options.version);
  oci.set_plain_http(options.plain_http);
  if (!options.password_stdin) {
    const std::string path(absl::StripPrefix(options.chart, "oci://"));
    BELAY_ASSIGN_OR_RETURN(*oci.mutable_access(),
                           RegistryLogin(path.substr(0, path.find('/')), helm.registries));
  }
  BELAY_RETURN_IF_ERROR(ApplyAccessFlags(options, *oci.mutable_access()));
  return chart;
}

absl::StatusOr<v1::RepositoryChart> SavedRepository(const std::string& chart, const fs::path& file) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(chart, absl::MaxSplits('/', 1));
  BELAY_ASSIGN_OR_RETURN(const std::string text, ReadConfig(file));
  const absl::StatusOr<json> config = helm::ParseSettings(text);
  BELAY_RETURN_IF_ERROR(WithContext(config.status(), file.string()));
  for (const json& entry : At(*config, "/repositories")) {
    if (Text(entry, "/name") != parts.first) continue;
    if (!Text(entry, "/certFile").empty()) {
      return InvalidArgument(
          "the repository {} needs a client certificate; run helm pull, and apply the archive", parts.first);
    }
    v1::RepositoryChart repository;
    repository.set_url(Text(entry, "/url"));
    repository.set_name(parts.second);
    v1::SourceAccess& access = *repository.mutable_access();
    access.set_username(Text(entry, "/username"));
    access.set_password(Text(entry, "/password"));
    if (const std::string ca = Text(entry, "/caFile"); !ca.empty()) {
      BELAY_ASSIGN_OR_RETURN(*access.mutable_ca_certificates(), ReadFile(ca, kMaxConfigBytes));
    }
    return repository;
  }
  return NotFound("the chart {} is not a file or folder, and {} has no repository named {}", chart,
                  file.string(), parts.first);
}

absl::StatusOr<v1::Chart> FromRepository(const ChartOptions& options, const HelmConfig& helm) {
  v1::Chart chart;
  v1::RepositoryChart& repository = *chart.mutable_repository();
  if (options.repo.empty()) {
    BELAY_ASSIGN_OR_RETURN(repository, SavedRepository(options.chart, helm.repositories));
  } else {
    repository.set_url(options.repo);
    repository.set_name(options.chart);
  }
  repository.set_version(options.version);
  BELAY_RETURN_IF_ERROR(ApplyAccessFlags(options, *repository.mutable_access()));
  return chart;
}

absl::StatusOr<std::string> ReadValuesFile(const std::string& file, std::size_t& room) {
  absl::StatusOr<std::string> bytes = file == "-" ? ReadStandardInput(room) : ReadFile(file, room);
  if (absl::IsResourceExhausted(bytes.status())) {
    return InvalidArgument("with {}, the values are larger than the limit of {} MiB", file,
                           kMaxValuesBytes >> 20);
  }
  if (bytes.ok()) room -= bytes->size();
  return bytes;
}

// Takes from `text` what comes before the first of `stops` that no backslash escapes.
std::string TakeUntil(std::string_view& text, std::string_view stops, bool keep_escapes) {
  std::string taken;
  for (; !text.empty() && stops.find(text.front()) == std::string_view::npos; text.remove_prefix(1)) {
    if (text.front() == '\\' && text.size() > 1) {
      if (keep_escapes) taken += '\\';
      text.remove_prefix(1);
    }
    taken += text.front();
  }
  return taken;
}

}  // namespace

HelmConfig FindHelmConfig() {
  const fs::path xdg = GetEnv("XDG_CONFIG_HOME", fs::path(GetEnv("HOME")) / ".config");
  const fs::path home = GetEnv("HELM_CONFIG_HOME", xdg / "helm");
  return {.repositories = GetEnv("HELM_REPOSITORY_CONFIG", home / "repositories.yaml"),
          .registries = GetEnv("HELM_REGISTRY_CONFIG", home / "registry/config.json")};
}

absl::StatusOr<v1::Chart> LoadChart(const ChartOptions& options, const HelmConfig& helm) {
  const std::string& chart = options.chart;
  if (!options.repo.empty()) return FromRepository(options, helm);
  if (chart.starts_with("oci://")) return FromRegistry(options, helm);
  if (absl::StrContains(chart, "://"))
    return InvalidArgument("a chart cannot be named by its URL; give its name, and --repo URL");
  std::error_code absent;
  if (fs::is_directory(chart, absent)) return LoadFolder(options);
  if (fs::exists(chart, absent)) return LoadArchive(options);
  if (chart.starts_with('.') || chart.starts_with('/') || chart.ends_with(".tgz") ||
      std::ranges::count(chart, '/') != 1) {
    return NotFound(
        "the chart {} is not a file or folder; for one in a repository, give REPO/NAME or --repo URL", chart);
  }
  return FromRepository(options, helm);
}

absl::StatusOr<std::vector<std::string>> LoadValues(const std::vector<std::string>& files) {
  std::vector<std::string> values;
  std::size_t room = kMaxValuesBytes;
  for (const std::string& file : files) {
    BELAY_ASSIGN_OR_RETURN(values.emplace_back(), ReadValuesFile(file, room));
  }
  return values;
}

absl::StatusOr<std::vector<FileAssignment>> ParseSetFile(std::string_view flag) {
  const auto skip = [&](char c) {
    const bool found = flag.starts_with(c);
    if (found) flag.remove_prefix(1);
    return found;
  };
  std::vector<FileAssignment> assignments;
  while (!flag.empty()) {
    FileAssignment& assignment = assignments.emplace_back();
    assignment.key = TakeUntil(flag, "=,", /*keep_escapes=*/true);
    if (assignment.key.empty() || !skip('='))
      return InvalidArgument("--set-file takes KEY=FILE, and \"{}\" is not that", assignment.key);
    assignment.list = skip('{');
    do {
      assignment.files.push_back(TakeUntil(flag, assignment.list ? ",}" : ",", /*keep_escapes=*/false));
    } while (assignment.list && skip(','));
    if (assignment.list && !skip('}')) return InvalidArgument("--set-file: a list of files must end with }}");
    skip(',');
  }
  return assignments;
}

absl::Status LoadSetFile(const std::string& flag, v1::ApplySpec& spec) {
  std::size_t room = kMaxValuesBytes;
  for (const std::string& file : spec.values()) room -= std::min(room, file.size());
  for (const v1::FileValue& value : spec.set_file()) {
    for (const std::string& file : value.contents()) room -= std::min(room, file.size());
  }
  BELAY_ASSIGN_OR_RETURN(const std::vector<FileAssignment> assignments, ParseSetFile(flag));
  for (const FileAssignment& assignment : assignments) {
    v1::FileValue& value = *spec.add_set_file();
    value.set_key(assignment.key);
    value.set_list(assignment.list);
    for (const std::string& file : assignment.files) {
      if (absl::StrContains(file, "://"))
        return InvalidArgument("--set-file reads no URL; download the file first");
      // As in Helm, KEY= sets an empty text.
      BELAY_ASSIGN_OR_RETURN(*value.add_contents(),
                             file.empty() ? std::string() : ReadValuesFile(file, room));
    }
  }
  return absl::OkStatus();
}

}  // namespace belay::cli
