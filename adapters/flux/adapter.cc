#include "adapters/flux/adapter.h"

#include "adapters/fields.h"
#include "agent/base/crypto.h"

namespace belay::adapters::flux {
namespace {

// The controller's default --max-retry-delay.
constexpr std::chrono::minutes kLongestPause{15};

std::string Shortened(const std::string& name) {
  return name.size() <= 53 ? name : name.substr(0, 40) + "-" + Sha256Hex(name).substr(0, 12);
}

// Whether the condition has this status and reason, for the spec as it is now.
bool Reports(const json& object, std::string_view type, std::string_view status,
             std::string_view reason = "") {
  return std::ranges::any_of(At(object, "/status/conditions"), [&](const json& each) {
    return Text(each, "/type") == type && Text(each, "/status") == status &&
           (reason.empty() || Text(each, "/reason") == reason) &&
           Number(each, "/observedGeneration") == Number(object, "/metadata/generation");
  });
}

bool HasRetries(const json& object) {
  const std::string action =
      Text(object, "/status/lastAttemptedReleaseAction") == "upgrade" ? "upgrade" : "install";
  const auto retries = Number(object, "/spec/" + action + "/remediation/retries");
  // It installs once more after the last uninstall of a failed upgrade.
  return retries < 0 ||
         Number(object, "/status/" + action + "Failures") <= retries + (action == "upgrade" ? 1 : 0);
}

Desired From(const std::string& name) {
  return {.engine = kEngine,
          .source = "HelmRelease " + name,
          .memo = {{kObjectMemo, name}},
          .longest_pause = kLongestPause};
}

Desired AskedFor(const Release& release, const std::string& name, const HelmRelease& object) {
  Desired desired = From(name);
  if (!object.fault.empty()) return With(desired, Intent::kUnknown, object.fault);
  if (object.suspended) return With(desired, Intent::kPaused, "it has spec.suspend");
  desired.version = object.version;
  desired.working = object.working;
  desired.failing = object.failing;
  // Flux upgrades a release whose record differs from the one that it wrote.
  if (object.has_retries) desired.upgrades_from = HelmStatus::kSuperseded;
  if (!object.has_retries || release.Status() == HelmStatus::kDeployed) {
    // The value must differ from the last one that Flux handled.
    desired.way_on = fmt::format(
        "kubectl annotate helmrelease {0} -n {1} --overwrite reconcile.fluxcd.io/requestedAt={2} "
        "reconcile.fluxcd.io/forceAt={2}",
        name.substr(name.find('/') + 1), name.substr(0, name.find('/')),
        release.revisions.empty() ? "belay" : "belay-" + release.NewestKnown()->record.uid.substr(0, 8));
  }
  // Nothing else has Flux uninstall a release whose name and namespaces stay.
  desired.uninstalls_first = object.uninstall_failed && object.installed == object.asked;
  desired.gave_up = object.stalled && !desired.uninstalls_first &&
                    !(object.has_retries && release.Status() != HelmStatus::kDeployed);
  return desired.uninstalls_first ? With(desired, Intent::kReinstall, "the name of its chart has changed")
                                  : With(desired, Intent::kWanted);
}

Desired Dropped(const std::string& name, const HelmRelease& object) {
  Desired desired = From(name);
  if (!object.fault.empty()) return With(desired, Intent::kUnknown, object.fault);
  if (object.terminating && object.suspended)
    return With(desired, Intent::kLeft, "its HelmRelease is deleted while suspended");
  if (object.suspended) return With(desired, Intent::kPaused, "it has spec.suspend");
  if (object.terminating) {
    desired.cost_of_holding = "Until it goes, the HelmRelease stays";
    return With(desired, Intent::kUnwanted, "its HelmRelease is being deleted");
  }
  desired.successor = {object.asked.target_ns, object.asked.release.name};
  desired.cost_of_holding = "Until it goes, Flux does not install that";
  return With(desired, Intent::kUnwanted,
              fmt::format("its HelmRelease now asks for release {}, with objects in namespace {}",
                          object.asked.release, object.asked.target_ns));
}

}  // namespace

HelmRelease ToHelmRelease(const json& object) {
  if (!At(object, "/spec/kubeConfig").is_null()) return {};
  const std::string ns = Text(object, "/metadata/namespace");
  const std::string name = Text(object, "/metadata/name");
  const std::string target = Text(object, "/spec/targetNamespace");
  const json& chart = At(object, "/spec/chart/spec");
  const json* latest = &At(object, "/status/history/0");
  for (const json& each : At(object, "/status/history")) {
    if (Number(each, "/version") > Number(*latest, "/version")) latest = &each;
  }
  return {
      .fault = TypeFault(object, {{"/spec", Type::object},
                                  {"/spec/suspend", Type::boolean},
                                  {"/spec/releaseName", Type::string},
                                  {"/spec/targetNamespace", Type::string},
                                  {"/spec/storageNamespace", Type::string}}),
      .asked = {{FirstOf({Text(object, "/spec/storageNamespace"), ns}),
                 Shortened(FirstOf(
                     {Text(object, "/spec/releaseName"), target.empty() ? name : target + "-" + name}))},
                FirstOf({target, ns})},
      .installed = {{Text(object, "/status/storageNamespace"), Text(*latest, "/name")},
                    Text(*latest, "/namespace")},
      // A chart from Git or a bucket has the version that it has.
      .version =
          Text(chart, "/sourceRef/kind") == "HelmRepository" ? ExactVersion(Text(chart, "/version")) : "",
      .suspended = Flag(object, "/spec/suspend"),
      .terminating = IsTerminating(object),
      .working = Reports(object, "Ready", "Unknown", "Progressing"),
      .failing = Reports(object, "Ready", "False"),
      // When the change that it uninstalled for is undone, Flux has nothing to do, and goes on reporting that
      // failure.
      .stalled = Reports(object, "Stalled", "True") || Reports(object, "Ready", "False", "UninstallFailed"),
      // Flux keeps Reconciling between two attempts, and drops it once it has nothing to do.
      .uninstall_failed =
          Reports(object, "Released", "False", "UninstallFailed") && Reports(object, "Reconciling", "True"),
      .has_retries = HasRetries(object)};
}

Desired Describe(const Release& release, const Items<HelmRelease>& objects) {
  std::vector<Desired> answers;
  bool uninstalls = false;
  for (const auto& [name, object] : objects) {
    const bool has = object.installed.release == release.key;
    if (has && (object.terminating || object.installed != object.asked)) {
      uninstalls |= answers.emplace_back(Dropped(name, object)).intent == Intent::kUnwanted;
    } else if (object.asked.release == release.key && !object.terminating) {
      answers.push_back(AskedFor(release, name, object));
    }
  }
  // Flux uninstalls before it lets go of a HelmRelease, so what outlasts one was meant to stay.
  if (const std::string own = BoundObject(release, kEngine); answers.empty() && !own.empty())
    return With(From(own), Intent::kLeft, "its HelmRelease is done with it");
  Desired desired = core::ChooseAnswer(std::move(answers));
  if (uninstalls && desired.intent == Intent::kWanted) {
    desired.uninstalls_first = true;
    desired.gave_up = false;
    desired.why = "another HelmRelease, which had it before, uninstalls it";
  }
  return desired;
}

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& guarded) {
  return std::make_unique<InCluster<HelmRelease>>(
      guarded, kEngine, kube::Target{"helm.toolkit.fluxcd.io", "v2", "helmreleases"}, ToHelmRelease,
      Describe);
}

}  // namespace belay::adapters::flux
