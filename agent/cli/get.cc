#include "agent/cli/get.h"

#include <unistd.h>

#include "agent/base/status.h"
#include "agent/cli/commands.h"
#include "agent/helm/values.h"

namespace belay::cli {
namespace {

template <typename Request, typename Response>
absl::StatusOr<Response> AskForRevision(const Options& options, UnaryMethod<Request, Response> method,
                                        Request request = {}) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  request.set_namespace_(connection.ns());
  request.set_name(options.name);
  request.set_revision(options.revision);
  return connection.Call(method, request);
}

// A file or a pipe gets Helm's bytes. A terminal gets no control characters, which a chart's author chooses.
Outcome PrintAsHelm(const std::string& text) {
  BELAY_RETURN_IF_ERROR(Print(isatty(STDOUT_FILENO) == 1 ? Indented(text, "") : text));
  return Exit::kDone;
}

// With -o it prints the values alone, as Helm does, so that they can be given to `apply -f`.
Outcome ShowValues(const Options& options) {
  v1::GetValuesRequest request;
  request.set_all(options.all);
  BELAY_ASSIGN_OR_RETURN(const auto response, AskForRevision(options, &Stub::GetValues, request));
  const std::string& format = options.global.output;
  const auto print = format == "json" ? helm::PrintValuesAsJson : helm::PrintValuesAsYaml;
  BELAY_ASSIGN_OR_RETURN(const std::string text, print(response.values_json()));
  if (!format.empty()) return PrintAsHelm(text);
  return PrintAsHelm((options.all ? "COMPUTED VALUES:\n" : "USER-SUPPLIED VALUES:\n") + text);
}

Outcome ShowManifest(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(const auto response, AskForRevision(options, &Stub::GetManifest));
  return options.global.output.empty() ? PrintAsHelm(response.manifest() + "\n")
                                       : Show(options, response, "");
}

}  // namespace

void AddGet(Subcommand root, Options& options) {
  const Subcommand get =
      root.Add("get", nullptr, "Print a revision's values or manifest, even if Helm has pruned it");
  const Subcommand values =
      get.Add("values", ShowValues, "Print the values that it was given, secrets included");
  values.Switch("-a,--all", options.all, "Merge the chart's defaults in");
  for (const Subcommand command :
       {values, get.Add("manifest", ShowManifest, "Print its manifest, Secrets included")}) {
    command.Release(options).Required();
    command.Number("REVISION", options.revision, 0, "The default is the newest");
    command.Number("--revision", options.revision, 0, "The same, as in Helm");
  }
}

}  // namespace belay::cli
