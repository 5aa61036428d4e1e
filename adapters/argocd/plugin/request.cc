// Reads Argo CD's request from the environment that it sets.
#include "adapters/argocd/plugin/plugin.h"

#include <absl/strings/ascii.h>

#include <variant>

#include "adapters/argocd/marks.h"
#include "agent/base/status.h"

namespace belay::adapters::argocd {
namespace {

using List = std::vector<std::string>;
using Map = std::map<std::string, std::string>;
using Field = std::variant<std::string*, bool*, List*, Map*>;

std::string Get(const Environment& environment, const std::string& name) {
  return environment.contains(name) ? environment.at(name) : "";
}

std::map<std::string, Field> FieldsOf(Parameters& p) {
  return {{"releaseName", &p.release_name},
          {"namespace", &p.ns},
          {"kubeVersion", &p.kube_version},
          {"apiVersions", &p.api_versions},
          {"valueFiles", &p.value_files},
          {"values", &p.values},
          {"set", &p.set},
          {"setString", &p.set_string},
          {"setFile", &p.set_file},
          {"ignoreMissingValueFiles", &p.ignore_missing_value_files},
          {"skipCrds", &p.skip_crds},
          {"skipTests", &p.skip_tests},
          {"skipSchemaValidation", &p.skip_schema_validation},
          {"recurse", &p.recurse},
          {"syncWaves", &p.sync_waves},
          {"confirm", &p.confirm},
          {"dataKinds", &p.data_kinds}};
}

absl::Status Assign(const Field& field, const json& parameter) {
  const std::string form = std::holds_alternative<List*>(field)  ? "array"
                           : std::holds_alternative<Map*>(field) ? "map"
                                                                 : "string";
  for (const auto& item : parameter.items()) {
    if (item.key() != "name" && item.key() != form && !item.value().is_null())
      return InvalidArgument("give it as `{}`, not as `{}`", form, item.key());
  }
  const json& value = At(parameter, "/" + form);
  if (value.is_null()) return absl::OkStatus();
  const bool shaped = form == "array" ? value.is_array()
                      : form == "map" ? value.is_object()
                                      : value.is_string();
  if (!shaped || !std::all_of(value.begin(), value.end(), [](const json& each) { return each.is_string(); }))
    return InvalidArgument("its values must be strings");

  if (auto* const* texts = std::get_if<List*>(&field)) **texts = value.get<List>();
  if (auto* const* map = std::get_if<Map*>(&field)) **map = value.get<Map>();
  if (auto* const* text = std::get_if<std::string*>(&field)) **text = value.get<std::string>();
  if (auto* const* flag = std::get_if<bool*>(&field)) {
    if (value != "true" && value != "false") return absl::InvalidArgumentError(R"(it is "true" or "false")");
    **flag = value == "true";
  }
  return absl::OkStatus();
}

absl::StatusOr<Parameters> ParseParameters(const std::string& text) {
  const absl::StatusOr<json> list = ParseJson(text.empty() ? "null" : text);
  if (!list.ok() || (!list->is_null() && !list->is_array()))
    return InvalidArgument("ARGOCD_APP_PARAMETERS is not a JSON list");
  Parameters parameters;
  const std::map<std::string, Field> fields = FieldsOf(parameters);
  for (const json& parameter : *list) {
    const std::string name = Text(parameter, "/name");
    if (!fields.contains(name)) {
      return InvalidArgument("the plugin has no parameter {}; it has {}", DumpJson(name),
                             fmt::join(std::views::keys(fields), ", "));
    }
    BELAY_RETURN_IF_ERROR(WithContext(Assign(fields.at(name), parameter), "the parameter " + name));
  }
  return parameters;
}

// "v1.34.3-eks-1" and "1.34+" are as clusters report it, and a chart's version ranges would not match them.
std::string PlainVersion(std::string_view version) {
  if (version.starts_with('v')) version.remove_prefix(1);
  return std::string(version.substr(0, version.find_first_not_of("0123456789.")));
}

// The plugin is told only the folder's path within the repository.
std::filesystem::path RepositoryOf(const std::filesystem::path& folder, const std::string& path) {
  std::vector<std::filesystem::path> parts;
  for (const std::filesystem::path& part : std::filesystem::path(path).lexically_normal().relative_path()) {
    if (!part.empty() && part != ".") parts.push_back(part);
  }
  std::filesystem::path root = folder;
  for (; !parts.empty() && parts.back() == root.filename(); parts.pop_back()) root = root.parent_path();
  return root;
}

}  // namespace

std::string Substitute(std::string_view text, const Environment& environment) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  std::string result;
  while (true) {
    const std::size_t dollar = text.find('$');
    if (dollar == std::string_view::npos || dollar + 1 == text.size()) return result + std::string(text);
    result += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    std::string_view name = text.substr(0, std::ranges::find_if_not(text, is_word) - text.begin());
    if (std::string_view("*#$@!?-0123456789").find(text.front()) != std::string_view::npos)
      name = text.substr(0, 1);
    std::size_t used = name.size();
    if (text.front() == '{') {
      const std::size_t close = text.find('}');
      name = close == std::string_view::npos ? "" : text.substr(1, close - 1);
      used = close == std::string_view::npos ? 1 : close + 1;
    }
    text.remove_prefix(used);
    // The sidecar's own variables may hold credentials.
    const bool built = name.starts_with("ARGOCD_APP_") || name.starts_with("ARGOCD_ENV_") ||
                       name == "KUBE_VERSION" || name == "KUBE_API_VERSIONS";
    if (used == 0 || name == "$") result += '$';
    if (built) result += Get(environment, std::string(name));
  }
}

absl::StatusOr<Request> ReadRequest(const Environment& environment, const std::filesystem::path& folder) {
  Request request{.application = Get(environment, "ARGOCD_APP_NAME"),
                  .destination_ns = Get(environment, "ARGOCD_APP_NAMESPACE"),
                  .folder = folder,
                  .repository = RepositoryOf(folder, Get(environment, "ARGOCD_APP_SOURCE_PATH"))};
  if (request.application.empty())
    return InvalidArgument("ARGOCD_APP_NAME is not set: this command is for Argo CD to run");
  BELAY_ASSIGN_OR_RETURN(request.parameters, ParseParameters(Get(environment, "ARGOCD_APP_PARAMETERS")));

  Parameters& p = request.parameters;
  if (p.release_name.empty()) p.release_name = request.application.substr(request.application.find('_') + 1);
  if (p.ns.empty()) p.ns = request.destination_ns;
  p.kube_version = PlainVersion(p.kube_version.empty() ? Get(environment, "KUBE_VERSION") : p.kube_version);
  if (p.api_versions.empty()) p.api_versions = Words(Get(environment, "KUBE_API_VERSIONS"));
  for (std::string& file : p.value_files) file = Substitute(file, environment);
  for (Map* map : {&p.set, &p.set_string, &p.set_file}) {
    for (auto& [key, value] : *map) value = Substitute(value, environment);
  }
  return request;
}

}  // namespace belay::adapters::argocd
