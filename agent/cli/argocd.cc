// The commands that Argo CD runs: the config-management plugin and the PreDelete hook.
#include <fmt/format.h>
#include <unistd.h>

#include "adapters/argocd/marks.h"
#include "adapters/argocd/plugin/annotate.h"
#include "adapters/argocd/plugin/render.h"
#include "agent/base/status.h"
#include "agent/cli/commands.h"
#include "agent/cli/connection.h"
#include "agent/cli/progress.h"
#include "agent/cli/render.h"
#include "agent/cli/terminal.h"
#include "agent/helm/manifest.h"
#include "agent/operations/action.h"

namespace belay::cli {
namespace {

namespace argocd = adapters::argocd;

// Argo CD gives the whole render 60 s.
constexpr Seconds kCheckWithin{15};
constexpr Seconds kRetryEvery{2};
// Lets the agent's own deadline pass first, since its error says what was in the way.
constexpr Seconds kAnswerGrace{10};

std::stop_token StopAfter(Clock::duration length) {
  const std::stop_source stop;
  Scheduler::Current().Post([stop] { stop.request_stop(); }, length);
  return stop.get_token();
}

argocd::Environment ReadEnvironment() {
  argocd::Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

v1::PlanRequest RequestFor(std::string_view instance, const Options& options) {
  const ReleaseKey key = argocd::KeyOfInstance(instance, options.agent.engines.argocd_namespace);
  v1::PlanRequest request;
  request.set_namespace_(key.ns);
  request.set_name(key.name);
  return request;
}

absl::StatusOr<v1::Plan> AskAgent(const Options& options, const v1::PlanRequest& request) {
  const std::stop_token late = StopAfter(kCheckWithin);
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  connection.SetStop(late);
  const absl::StatusOr<v1::PlanResponse> response = connection.Call(request);
  if (response.ok()) return response->plan();
  if (!late.stop_requested()) return response.status();
  return absl::UnavailableError(fmt::format("the agent gave no answer within {} s", kCheckWithin.count()));
}

absl::Status CheckWithAgent(const Options& options, const argocd::Request& source,
                            const std::vector<nlohmann::json>& objects) {
  v1::PlanRequest request = RequestFor(source.application, options);
  for (const nlohmann::json& object : objects)
    *request.mutable_render()->add_objects() =
        operations::ToProto(argocd::RefOf(object, source.destination_ns));
  const absl::StatusOr<v1::Plan> plan = AskAgent(options, request);
  if (absl::IsUnavailable(plan.status()) && options.argocd.if_unreachable == "render") {
    Warn("this render is not checked: " + Message(plan.status()));
    return absl::OkStatus();
  }
  BELAY_RETURN_IF_ERROR(WithContext(plan.status(), "cannot check the render for dropped data"));
  for (const std::string& warning : plan->warnings()) Warn(warning);
  if (!plan->has_refusal()) return absl::OkStatus();
  return operations::Refusal(plan->refusal().reason(),
                             "belay refused this render: " + plan->refusal().message());
}

// Unavailable when the end of the operation was not seen.
absl::Status TearDown(const Options& options, Clock::time_point deadline) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global, IfSilent::kFail));
  if (connection.in_process()) return absl::UnavailableError("no agent is running in this cluster");
  v1::PlanRequest request = RequestFor(options.argocd.tracking_id, options);
  request.mutable_teardown()->set_from_hook(true);
  request.mutable_teardown()->mutable_timeout()->set_seconds(
      std::max(std::chrono::ceil<Seconds>(deadline - Clock::now()), Seconds(1)).count());

  connection.SetStop(StopAfter(deadline + kAnswerGrace - Clock::now()));
  const Output output(stdout);
  ProgressView view(output);
  absl::Status status = connection.Start(request, {}, [&](const v1::Operation& message) {
    view.Update(message);
    return absl::OkStatus();
  });
  if (!IsFinal(view.operation())) {
    const bool cut = status.ok() || absl::IsCancelled(status);
    return cut ? absl::UnavailableError("the teardown has not ended; it goes on in the agent") : status;
  }
  output.Write(RenderTeardown(view.operation().teardown(), output.style()));
  if (!view.operation().result().empty()) output.Write(Indented(view.operation().result(), ""));
  return status;
}

}  // namespace

Outcome ArgoGenerate(const Options& options) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::current_path(error);
  if (error) return absl::UnavailableError("cannot find the working directory: " + error.message());
  BELAY_ASSIGN_OR_RETURN(const argocd::Request request, argocd::ReadRequest(ReadEnvironment(), folder));
  BELAY_ASSIGN_OR_RETURN(std::vector<nlohmann::json> objects,
                         argocd::Render(request, {options.global.helm, options.argocd.kustomize}));
  if (!options.global.agent.empty()) BELAY_RETURN_IF_ERROR(CheckWithAgent(options, request, objects));
  argocd::Annotate(objects, request.parameters);

  std::string manifest;
  for (const nlohmann::json& object : objects) manifest += fmt::format("---\n{}\n", helm::ToYamlText(object));
  BELAY_RETURN_IF_ERROR(Print(manifest));
  return Exit::kDone;
}

Outcome ArgoPreDelete(const Options& options) {
  const Clock::time_point deadline = Clock::now() + options.change.timeout;
  for (std::string reported;;) {
    absl::Status status = TearDown(options, deadline);
    if (status.ok()) return Exit::kDone;
    if (!absl::IsUnavailable(status) || Clock::now() + kRetryEvery >= deadline) return status;
    if (std::exchange(reported, Message(status)) != Message(status)) Warn(reported + "; trying again");
    Pause(kRetryEvery);
  }
}

}  // namespace belay::cli
