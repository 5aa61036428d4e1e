#include "agent/operations/apply/helm_program.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <fcntl.h>
#include <sys/sendfile.h>

#include <climits>

#include "agent/base/status.h"
#include "agent/helm/ignore.h"
#include "agent/operations/apply/chart_files.h"

namespace belay::operations {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDownloadTimeout{30};
constexpr std::size_t kMaxTextBytes = 1024;
constexpr std::size_t kMaxIgnoreBytes = std::size_t{64} << 10;
constexpr const char* kArchive = "chart";
constexpr const char* kDownloads = "downloads";
constexpr const char* kCaFile = "source-ca.pem";

absl::Status TooLarge() { return InvalidArgument("the chart is larger than {} MiB", kMaxChartBytes >> 20); }

bool IsPlainText(const std::string& text) {
  return text.size() <= kMaxTextBytes && std::ranges::none_of(text, absl::ascii_iscntrl);
}

// The host and port of `address`, which must have one of `schemes`.
absl::StatusOr<std::string> HostOf(const std::string& address,
                                   std::initializer_list<std::string_view> schemes) {
  for (const std::string_view scheme : schemes) {
    if (!address.starts_with(scheme) || !IsPlainText(address)) continue;
    std::string host = address.substr(scheme.size(), address.find('/', scheme.size()) - scheme.size());
    if (host.find('@') != std::string::npos) {
      return InvalidArgument(
          "the chart's address holds a user name; give the user name and the password apart from it");
    }
    if (!host.empty()) return host;
  }
  return InvalidArgument("the chart's address must be {} and a host", fmt::join(schemes, " or "));
}

absl::Status DownloadError(const absl::Status& status, const std::string& source) {
  if (absl::IsDeadlineExceeded(status))
    return Unavailable("{} gave no answer within {} seconds", source, kDownloadTimeout.count());
  if (!absl::IsUnknown(status)) return status;
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  if (Mentions(status, {"401 Unauthorized", "403 Forbidden", "unauthorized", "credential not found",
                        "improper constraint", "invalid reference", "invalid_reference", "not supported",
                        "non-absolute URLs", "error unmarshaling", "no API version"})) {
    code = absl::StatusCode::kInvalidArgument;
  } else if (Mentions(status, {"not found", "Not Found", "name unknown", "ould not locate a version",
                               "nable to locate any tags"})) {
    code = absl::StatusCode::kNotFound;
  }
  return {code, fmt::format("cannot get {}: {}", source, Message(status))};
}

absl::StatusOr<std::string> Pull(HelmProgram& helm, const std::string& reference, const std::string& version,
                                 std::vector<std::string> flags, const std::string& source) {
  if (!IsPlainText(version)) return InvalidArgument("the chart's version is not valid");
  const fs::path downloads = helm.folder() / kDownloads;
  std::error_code error;
  fs::create_directory(downloads, error);
  // Helm has also saved the repository's password, and may have cached the chart.
  const absl::Cleanup remove = [&] {
    for (const char* name : {kDownloads, "home"}) fs::remove_all(helm.folder() / name, error);
  };
  flags.insert(flags.end(), {"--version=" + version, fmt::format("--destination={}", kDownloads)});
  const auto pulled =
      helm.Run({.verb = {"pull"}, .flags = flags, .operands = {reference}, .timeout = kDownloadTimeout});
  BELAY_RETURN_IF_ERROR(
      DownloadError(pulled.status(), version.empty() ? source : "version " + version + " of " + source));

  // The repository chose the file's name.
  const fs::directory_iterator file(downloads, error);
  if (file == fs::directory_iterator()) return absl::NotFoundError("Helm downloaded nothing for " + source);
  const std::uintmax_t size = file->file_size(error);
  if (size > kMaxChartBytes) return TooLarge();
  BELAY_ASSIGN_OR_RETURN(MemoryFile archive, MemoryFile::Create());
  const Descriptor download(open(file->path().c_str(), O_RDONLY | O_CLOEXEC));
  if (std::cmp_not_equal(sendfile(archive.descriptor().get(), download.get(), nullptr, size), size))
    return absl::ErrnoToStatus(errno, "cannot keep the downloaded chart");
  return helm.Add(kArchive, std::move(archive));
}

absl::Status Trust(HelmProgram& helm, const v1::SourceAccess& access, std::vector<std::string>& flags) {
  if (access.ca_certificates().empty()) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const std::string path, helm.Add(kCaFile, access.ca_certificates()));
  flags.push_back("--ca-file=" + path);
  return absl::OkStatus();
}

absl::StatusOr<std::string> FromRepository(HelmProgram& helm, const v1::RepositoryChart& chart) {
  BELAY_RETURN_IF_ERROR(HostOf(chart.url(), {"https://", "http://"}).status());
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; };
  if (chart.name().empty() || chart.name().starts_with('-') || !IsPlainText(chart.name()) ||
      !std::ranges::all_of(chart.name(), in_name)) {
    return InvalidArgument(
        "a chart's name has letters, digits, dots, underscores and dashes, and does not start with a dash");
  }
  const v1::SourceAccess& access = chart.access();
  helm.redactor().Conceal(access.password());
  std::vector<std::string> flags;
  if (!access.username().empty()) flags = {"--username=" + access.username(), "--password-stdin"};
  if (!IsPlainText(access.username())) return InvalidArgument("the user name is not valid");
  BELAY_RETURN_IF_ERROR(Trust(helm, access, flags));
  const auto added = helm.Run({.verb = {"repo", "add"},
                               .flags = flags,
                               .operands = {"source", chart.url()},
                               .input = access.password(),
                               .timeout = kDownloadTimeout});
  BELAY_RETURN_IF_ERROR(DownloadError(added.status(), "the index of " + chart.url()));
  return Pull(helm, "source/" + chart.name(), chart.version(), {},
              fmt::format("chart {} from {}", chart.name(), chart.url()));
}

absl::StatusOr<std::string> FromRegistry(HelmProgram& helm, const v1::OciChart& chart) {
  BELAY_ASSIGN_OR_RETURN(std::string host, HostOf(chart.reference(), {"oci://"}));
  // Docker's own registry has this name in a credentials file.
  if (host == "docker.io" || host == "registry-1.docker.io") host = "https://index.docker.io/v1/";
  const v1::SourceAccess& access = chart.access();
  helm.redactor().Conceal(access.password());
  // Even an empty entry keeps Helm from asking this machine's credential helpers.
  json entry = json::object();
  if (!access.username().empty() || !access.password().empty()) {
    entry["auth"] = absl::Base64Escape(access.username() + ":" + access.password());
  }
  BELAY_RETURN_IF_ERROR(helm.SetRegistryLogins(DumpJson({{"auths", {{host, entry}}}})));
  std::vector<std::string> flags;
  if (chart.plain_http()) flags.emplace_back("--plain-http");
  BELAY_RETURN_IF_ERROR(Trust(helm, access, flags));
  return Pull(helm, chart.reference(), chart.version(), flags, "chart " + chart.reference());
}

bool StaysInside(const std::string& path) {
  const std::vector<std::string> parts = absl::StrSplit(path, '/');
  return IsPlainText(path) && std::ranges::none_of(parts, [](const std::string& part) {
           return part.empty() || part == "." || part == ".." || part.size() > NAME_MAX;
         });
}

absl::StatusOr<std::string> FromFolder(HelmProgram& helm, const v1::ChartFolder& folder) {
  const auto& files = folder.files();
  if (files.size() > kMaxChartFiles)
    return InvalidArgument("the chart has more than {} files", kMaxChartFiles);
  std::size_t bytes = 0;
  for (const auto& [path, contents] : files) {
    bytes += contents.size();
    bool valid = StaysInside(path);
    for (fs::path parent = fs::path(path).parent_path(); valid && !parent.empty();
         parent = parent.parent_path()) {
      valid = !files.contains(parent.string());
    }
    if (!valid) {
      return InvalidArgument("\"{}\" is not a path within the chart",
                             absl::CHexEscape(path.substr(0, kMaxTextBytes)));
    }
  }
  if (bytes > kMaxChartBytes) return TooLarge();
  if (!files.contains("Chart.yaml")) return InvalidArgument("the chart has no Chart.yaml");
  // Helm applies .helmignore to a folder, but not to an archive.
  const auto ignore_file = files.find(".helmignore");
  if (ignore_file != files.end() && ignore_file->second.size() > kMaxIgnoreBytes)
    return InvalidArgument(".helmignore is larger than {} KiB", kMaxIgnoreBytes >> 10);
  BELAY_ASSIGN_OR_RETURN(const auto rules,
                         helm::ParseIgnoreRules(ignore_file == files.end() ? "" : ignore_file->second));
  std::vector<ChartEntry> entries;
  for (const auto& [path, contents] : files) {
    bool ignored = helm::IsIgnored(rules, path, /*folder=*/false);
    for (fs::path parent = fs::path(path).parent_path(); !ignored && !parent.empty();
         parent = parent.parent_path())
      ignored = helm::IsIgnored(rules, parent, /*folder=*/true);
    if (!ignored) entries.push_back({path, contents});
  }
  BELAY_ASSIGN_OR_RETURN(MemoryFile archive, PackChart(std::move(entries)));
  return helm.Add(kArchive, std::move(archive));
}

}  // namespace

absl::StatusOr<std::string> FetchChart(HelmProgram& helm, const v1::Chart& chart) {
  if (chart.has_repository()) return FromRepository(helm, chart.repository());
  if (chart.has_oci()) return FromRegistry(helm, chart.oci());
  if (chart.has_folder()) return FromFolder(helm, chart.folder());
  if (chart.archive().empty()) return InvalidArgument("the request has no chart");
  if (chart.archive().size() > kMaxChartBytes) return TooLarge();
  return helm.Add(kArchive, chart.archive());
}

}  // namespace belay::operations
