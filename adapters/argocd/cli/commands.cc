#include "adapters/argocd/cli/commands.h"

#include <unistd.h>

#include "adapters/argocd/marks.h"
#include "adapters/argocd/plugin/plugin.h"
#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/cli/connection.h"
#include "agent/cli/progress.h"
#include "agent/cli/render.h"
#include "agent/cli/terminal.h"
#include "agent/helm/manifest.h"
#include "agent/kube/object.h"
#include "agent/operations/action.h"

namespace belay::adapters::argocd {
namespace {

using cli::Connection;
using cli::Warn;

struct Flags {
  std::string kustomize = "kustomize";
  std::string if_unreachable = "fail";  // Or "render".
  std::string tracking_id;
};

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

v1::PlanRequest RequestFor(std::string_view instance, const cli::Options& options) {
  const ReleaseKey key = KeyOfInstance(instance, options.agent.engines.argocd_namespace);
  v1::PlanRequest request;
  request.set_namespace_(key.ns);
  request.set_name(key.name);
  return request;
}

absl::StatusOr<v1::Plan> AskAgent(const cli::Options& options, const v1::PlanRequest& request) {
  const std::stop_token late = StopAfter(kCheckWithin);
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  connection.SetStop(late);
  const absl::StatusOr<v1::PlanResponse> response = connection.Call(&cli::Stub::Plan, request);
  if (response.ok()) return response->plan();
  if (!late.stop_requested()) return response.status();
  return Unavailable("the agent gave no answer within {} s", kCheckWithin.count());
}

absl::Status CheckWithAgent(const cli::Options& options, const Flags& flags, const Request& source,
                            const std::vector<json>& objects) {
  v1::PlanRequest request = RequestFor(source.application, options);
  for (const json& object : objects)
    *request.mutable_render()->add_objects() =
        operations::ToProto(kube::RefOf(object, source.destination_ns));
  const absl::StatusOr<v1::Plan> plan = AskAgent(options, request);
  if (absl::IsUnavailable(plan.status()) && flags.if_unreachable == "render") {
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
absl::Status TearDown(const cli::Options& options, const Flags& flags, Clock::time_point deadline) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global, cli::IfSilent::kFail));
  if (connection.in_process()) return Unavailable("no agent is running in this cluster");
  v1::PlanRequest request = RequestFor(flags.tracking_id, options);
  request.mutable_teardown()->set_from_hook(true);
  request.mutable_teardown()->mutable_timeout()->set_seconds(
      std::max(std::chrono::ceil<Seconds>(deadline - Clock::now()), Seconds(1)).count());

  connection.SetStop(StopAfter(deadline + kAnswerGrace - Clock::now()));
  const cli::Output output(stdout);
  cli::ProgressView view(output);
  absl::Status status = connection.Start(request, {}, [&](const v1::Operation& message) {
    view.Update(message);
    return absl::OkStatus();
  });
  if (!cli::IsFinal(view.operation())) {
    const bool cut = status.ok() || absl::IsCancelled(status);
    return cut ? Unavailable("the teardown has not ended; it goes on in the agent") : status;
  }
  output.Write(cli::RenderTeardown(view.operation().teardown(), output.style()));
  if (!view.operation().result().empty()) output.Write(cli::Indented(view.operation().result(), ""));
  return status;
}

cli::Outcome Generate(const cli::Options& options, const Flags& flags) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::current_path(error);
  if (error) return absl::UnavailableError("cannot find the working directory: " + error.message());
  BELAY_ASSIGN_OR_RETURN(const Request request, ReadRequest(ReadEnvironment(), folder));
  BELAY_ASSIGN_OR_RETURN(std::vector<json> objects, Render(request, {options.global.helm, flags.kustomize}));
  if (!options.global.agent.empty()) BELAY_RETURN_IF_ERROR(CheckWithAgent(options, flags, request, objects));
  Annotate(objects, request.parameters);

  std::string manifest;
  for (const json& object : objects) manifest += fmt::format("---\n{}\n", helm::ToYamlText(object));
  BELAY_RETURN_IF_ERROR(cli::Print(manifest));
  return cli::Exit::kDone;
}

cli::Outcome PreDelete(const cli::Options& options, const Flags& flags) {
  const Clock::time_point deadline = Clock::now() + options.change.timeout;
  for (std::string reported;;) {
    absl::Status status = TearDown(options, flags, deadline);
    if (status.ok()) return cli::Exit::kDone;
    if (!absl::IsUnavailable(status) || Clock::now() + kRetryEvery >= deadline) return status;
    if (std::exchange(reported, Message(status)) != Message(status)) Warn(reported + "; trying again");
    Pause(kRetryEvery);
  }
}

void AddNamespace(cli::Subcommand command, adapters::Options& flags) {
  std::string& ns = flags.argocd_namespace;
  command.Text("--argocd-namespace", ns, "NAME", "Where Argo CD runs").Name().ShowDefault(ns);
}

}  // namespace

void AddCommands(cli::Subcommand root, cli::Options& options) {
  const auto flags = std::make_shared<Flags>();
  const auto group = root.Add("argocd", nullptr, "The parts of belay that Argo CD runs");
  const auto generate = group.Add(
      "generate", [flags](const cli::Options& given) { return Generate(given, *flags); },
      "Render this folder as a config-management plugin; with --agent, refuse to drop data");
  generate.Text("--kustomize", flags->kustomize, "PATH", "The program").FromEnvironment("BELAY_KUSTOMIZE");
  generate.Choice("--if-unreachable", flags->if_unreachable, "fail|render", "When --agent does not answer")
      .ShowDefault(flags->if_unreachable);
  const auto hook = group.Add(
      "pre-delete", [flags](const cli::Options& given) { return PreDelete(given, *flags); },
      "From a PreDelete hook: have the agent remove the Application's objects in order");
  hook.Text("APPLICATION", flags->tracking_id, "",
            "Its name; NAMESPACE_NAME outside the namespace of Argo CD")
      .Name()
      .Required();
  hook.Duration("--timeout", options.change.timeout, "How long to wait (default 5m)");
  for (const auto command : {generate, hook}) AddNamespace(command, options.agent.engines);
}

void AddAgentFlags(cli::Subcommand agent, adapters::Options& flags) {
  AddNamespace(agent, flags);
  const auto cluster =
      agent.Repeatable("--argocd-cluster", flags.argocd_clusters, "NAME_OR_URL",
                       "What Applications call this cluster (default in-cluster, and its URL)");
  agent
      .Text("--argocd-kubeconfig", flags.argocd_kubeconfig, "FILE",
            "The hub's, when Argo CD runs in another cluster")
      .Needs(cluster);
}

}  // namespace belay::adapters::argocd
