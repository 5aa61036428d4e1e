#include "adapters/k3s/adapter.h"

#include "adapters/fields.h"

namespace belay::adapters::k3s {
namespace {

// The kubelet's longest back-off for the Job's container.
constexpr std::chrono::minutes kLongestPause{5};

Desired From(const std::string& name) {
  return {.engine = kEngine, .source = "HelmChart " + name, .memo = {{kObjectMemo, name}}};
}

Desired AskedFor(const Release& release, const std::string& name, const HelmChart& chart) {
  Desired desired = From(name);
  if (!chart.fault.empty()) return With(desired, Intent::kUnknown, chart.fault);
  if (chart.unmanaged)
    return With(desired, Intent::kPaused, "it has the annotation helmcharts.helm.cattle.io/unmanaged");
  if (chart.terminating) return With(desired, Intent::kUnwanted, "its HelmChart is being deleted");
  desired.version = chart.version;
  desired.gave_up = chart.gave_up;
  desired.failing = release.Status() != HelmStatus::kDeployed;
  desired.account =
      fmt::format("system:serviceaccount:{}:helm-{}", name.substr(0, name.find('/')), chart.release.name);
  desired.longest_pause = kLongestPause;
  const bool refused =
      release.binding && release.binding->refused && release.binding->refused->who == desired.account;
  // Every version of the script takes this for an interrupted upgrade, and tries that again.
  if (chart.reinstalls || refused) desired.upgrades_from = HelmStatus::kPendingUpgrade;
  return With(desired, Intent::kWanted);
}

}  // namespace

HelmChart ToHelmChart(const json& object) {
  const json& spec = At(object, "/spec");
  HelmChart chart{
      .fault = TypeFault(object, {{"/spec", Type::object}, {"/spec/targetNamespace", Type::string}}),
      .version = ExactVersion(Text(spec, "/version")),
      .unmanaged = At(object, "/metadata/annotations").contains("helmcharts.helm.cattle.io/unmanaged"),
      .terminating = IsTerminating(object),
      .reinstalls = FirstOf({Text(spec, "/failurePolicy"), "reinstall"}) == "reinstall",
      .gave_up = std::ranges::any_of(At(object, "/status/conditions"), [](const json& condition) {
        return Text(condition, "/status") == "True" && Text(condition, "/reason") == "Job failed";
      })};
  if (Text(spec, "/driver") != "configmap") {
    chart.release = {FirstOf({Text(spec, "/targetNamespace"), Text(object, "/metadata/namespace")}),
                     Text(object, "/metadata/name")};
  }
  return chart;
}

Desired Describe(const Release& release, const Items<HelmChart>& charts) {
  std::vector<Desired> answers;
  for (const auto& [name, chart] : charts) {
    if (chart.release == release.key) answers.push_back(AskedFor(release, name, chart));
  }
  const std::string own = BoundObject(release, kEngine);
  if (!answers.empty() || own.empty()) return core::ChooseAnswer(std::move(answers));
  Desired desired = From(own);
  if (const HelmChart* moved = FindOrNull(charts, own)) {
    if (!moved->fault.empty()) return With(desired, Intent::kUnknown, moved->fault);
    return With(desired, Intent::kLeft,
                "its HelmChart now asks for another release, and k3s uninstalls nothing for that");
  }
  // The script ignores a failed uninstall, and older controllers then let the HelmChart go.
  if (release.binding->intent != Intent::kUnwanted)
    return With(desired, Intent::kLeft, "its HelmChart is gone");
  desired.cost_of_holding = "k3s does not try again";
  return With(desired, Intent::kUnwanted, "its HelmChart is gone");
}

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& guarded) {
  return std::make_unique<InCluster<HelmChart>>(
      guarded, kEngine, kube::Target{"helm.cattle.io", "v1", "helmcharts"}, ToHelmChart, Describe);
}

}  // namespace belay::adapters::k3s
