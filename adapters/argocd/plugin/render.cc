// Renders an Application's folder.
#include <absl/strings/ascii.h>

#include "adapters/argocd/plugin/plugin.h"
#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/helm/manifest.h"

namespace belay::adapters::argocd {
namespace {

namespace fs = std::filesystem;
using Objects = std::vector<json>;

constexpr std::size_t kMaxFileBytes = std::size_t{64} << 20;

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Whoever writes an Application must not be able to read the sidecar's files, such as its token.
absl::StatusOr<fs::path> Confine(const Request& request, const std::string& name) {
  if (name.find("://") != std::string::npos)
    return InvalidArgument("{} is a URL, and the plugin reads only the repository's files", name);
  std::error_code error;
  const fs::path given(name);
  // As in Argo CD, an absolute path starts at the repository's root.
  fs::path path = fs::weakly_canonical(
      given.is_absolute() ? request.repository / given.relative_path() : request.folder / given, error);
  const fs::path within = path.lexically_relative(request.repository);
  if (error || within.empty() || *within.begin() == "..")
    return InvalidArgument("{} is outside the repository", name);
  return path;
}

// Helm splits a value at commas, unless it is a list in braces.
std::string EscapeCommas(const std::string& value) {
  if (value.starts_with('{') && value.ends_with('}')) return value;
  std::string escaped;
  for (const char c : value) {
    if (c == ',' && !escaped.ends_with('\\')) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

absl::StatusOr<std::string> Output(const Command& command) {
  BELAY_ASSIGN_OR_RETURN(CommandResult result, Run(command));
  if (result.exit_code == 0) return std::move(result.out);
  return FailedPrecondition("{} {} failed: {}", fs::path(command.argv[0]).filename().string(),
                            command.argv[1], std::string(absl::StripAsciiWhitespace(result.err)));
}

class Chart {
 public:
  Chart(const Request& request, std::string helm, fs::path scratch, const MemoryFile& values)
      : request_(request), helm_(std::move(helm)), scratch_(std::move(scratch)), values_(values) {}

  absl::StatusOr<std::string> Render() const {
    BELAY_ASSIGN_OR_RETURN(const std::vector<std::string> arguments, Arguments());
    absl::StatusOr<std::string> manifest = Helm(arguments);
    if (Message(manifest.status()).find(", but missing in charts") == std::string::npos) return manifest;
    BELAY_RETURN_IF_ERROR(BuildDependencies());
    return Helm(arguments);
  }

 private:
  absl::StatusOr<std::string> Helm(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), helm_);
    Command command{
        .argv = std::move(arguments), .cwd = request_.folder, .descriptors = {values_.descriptor().get()}};
    for (const char* name : {"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"})
      command.env[name] = scratch_ / name;
    return Output(command);
  }

  absl::StatusOr<std::vector<std::string>> Arguments() const {
    const Parameters& p = request_.parameters;
    std::vector<std::string> arguments = {"template", "."};
    const auto add = [&](std::string_view flag, const std::string& value) {
      if (!value.empty()) arguments.push_back(fmt::format("--{}={}", flag, value));
    };
    // Helm runs this flag as a template, which has functions that read the environment in some versions.
    if (p.release_name.find('{') != std::string::npos)
      return InvalidArgument("the release's name has a brace");
    add("name-template", p.release_name);
    add("namespace", p.ns.empty() ? "default" : p.ns);
    add("kube-version", p.kube_version);
    for (const auto& [key, value] : p.set) add("set", key + "=" + EscapeCommas(value));
    for (const auto& [key, value] : p.set_string) add("set-string", key + "=" + EscapeCommas(value));
    for (const auto& [key, name] : p.set_file) {
      BELAY_ASSIGN_OR_RETURN(const std::string path, Confine(request_, name));
      // Helm would take either for the start of another file's name.
      if ((key + path).find_first_of(",=") != std::string::npos || path.find('\\') != std::string::npos)
        return InvalidArgument("a setFile key or path has a comma, an equals sign or a backslash");
      add("set-file", fmt::format("{}={}", key, path));
    }
    for (const std::string& name : p.value_files) {
      BELAY_ASSIGN_OR_RETURN(const std::string path, Confine(request_, name));
      if (path.find_first_of(",\"\n") != std::string::npos)
        return InvalidArgument("the path of a values file has a comma, a quote or a line break");
      if (!Exists(path) && !p.ignore_missing_value_files) return NotFound("there is no values file {}", name);
      if (Exists(path)) add("values", path);
    }
    if (!p.values.empty()) add("values", values_.path());
    for (const std::string& version : p.api_versions) add("api-versions", version);
    add("include-crds", p.skip_crds ? "" : "true");
    add("skip-tests", p.skip_tests ? "true" : "");
    add("skip-schema-validation", p.skip_schema_validation ? "true" : "");
    return arguments;
  }

  // With a lock file, Helm fetches only from repositories that it has been told of.
  absl::Status BuildDependencies() const {
    std::set<std::string> urls;
    for (const char* file : {"Chart.yaml", "requirements.yaml"}) {
      const absl::StatusOr<std::string> text = ReadFile(request_.folder / file, kMaxFileBytes);
      const json chart = text.ok() ? helm::ParseSettings(*text).value_or(json()) : json();
      for (const json& dependency : At(chart, "/dependencies")) urls.insert(Text(dependency, "/repository"));
    }
    int count = 0;
    for (const std::string& url : urls) {
      constexpr std::string_view kFile = "file://";
      if (url.starts_with(kFile)) {
        const std::string path = url.substr(kFile.size());
        if (path.starts_with('/')) return InvalidArgument("{} is outside the repository", url);
        BELAY_RETURN_IF_ERROR(Confine(request_, path).status());
      } else if (url.starts_with("https://") || url.starts_with("http://")) {
        BELAY_RETURN_IF_ERROR(Helm({"repo", "add", fmt::format("repository-{}", ++count), url}).status());
      }
    }
    return Helm({"dependency", "build"}).status();
  }

  const Request& request_;
  const std::string helm_;
  const fs::path scratch_;
  const MemoryFile& values_;  // Those that the Application itself holds.
};

template <typename Iterator>
absl::StatusOr<std::set<fs::path>> FilesOf(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  for (Iterator entry(folder, error); !error && entry != Iterator(); entry.increment(error)) {
    if (std::error_code ignored; entry->is_regular_file(ignored)) files.insert(entry->path());
  }
  if (error) return absl::UnavailableError("cannot read the folder: " + error.message());
  return files;
}

absl::Status AddFile(const Request& request, const fs::path& file, Objects& objects) {
  const std::string name = file.lexically_relative(request.folder);
  if (file.extension() == ".jsonnet") return InvalidArgument("{}: the plugin does not render Jsonnet", name);
  if (file.extension() != ".yaml" && file.extension() != ".yml" && file.extension() != ".json")
    return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const fs::path path, Confine(request, name));
  BELAY_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  const auto has = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return InvalidArgument("{} is UTF-16; save it as UTF-8", name);
  if (has("+argocd:skip-file-rendering") || !has("apiVersion")) return absl::OkStatus();
  const absl::StatusOr<Objects> found = helm::DocumentToJson(text);
  BELAY_RETURN_IF_ERROR(WithContext(found.status(), name));
  // A manifest whose kind is misspelt would otherwise be pruned.
  if (found->empty() && has("\nmetadata:")) return InvalidArgument("{} has no object with a kind", name);
  Append(objects, *found);
  return absl::OkStatus();
}

absl::StatusOr<Objects> RenderAny(const Request& request, const Programs& programs) {
  const fs::path& folder = request.folder;
  // Argo CD takes a folder that is both for a kustomization.
  for (const char* name : {"kustomization.yaml", "kustomization.yml", "Kustomization"}) {
    if (!Exists(folder / name)) continue;
    BELAY_ASSIGN_OR_RETURN(const std::string manifest,
                           Output({.argv = {programs.kustomize, "build", "."}, .cwd = folder}));
    return helm::DocumentToJson(manifest);
  }
  if (Exists(folder / "Chart.yaml")) {
    BELAY_ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create());
    BELAY_ASSIGN_OR_RETURN(const MemoryFile values, MemoryFile::Create(request.parameters.values));
    BELAY_ASSIGN_OR_RETURN(const std::string manifest,
                           Chart(request, programs.helm, scratch.path(), values).Render());
    return helm::DocumentToJson(manifest);
  }
  BELAY_ASSIGN_OR_RETURN(const std::set<fs::path> files,
                         request.parameters.recurse ? FilesOf<fs::recursive_directory_iterator>(folder)
                                                    : FilesOf<fs::directory_iterator>(folder));
  Objects objects;
  for (const fs::path& file : files) BELAY_RETURN_IF_ERROR(AddFile(request, file, objects));
  return objects;
}

}  // namespace

absl::StatusOr<Objects> Render(const Request& request, const Programs& programs) {
  BELAY_ASSIGN_OR_RETURN(Objects objects, RenderAny(request, programs));
  if (objects.empty()) return FailedPrecondition("the render is empty, and Argo CD would prune every object");
  return objects;
}

}  // namespace belay::adapters::argocd
