#include "adapters/fleet/intent.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <openssl/evp.h>

#include "adapters/fields.h"
#include "agent/model/containers.h"

namespace belay::adapters::fleet {
namespace {

constexpr const char* kUpstreamMemo = "upstream";
constexpr std::size_t kLongestName = 53;
constexpr std::size_t kKeptOfLongName = 47;
// The agent's longest back-off for a BundleDeployment, and its longest pause between two sweeps.
constexpr std::chrono::minutes kLongestBackOff{17};
constexpr std::chrono::minutes kLongestSweepPause{30};

std::string Md5Digits(const std::string& text, std::size_t count) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_md5(), nullptr);
  return absl::BytesToHexString(std::string(digest.begin(), digest.end())).substr(0, count);
}

std::string Fault(const json& object) {
  if (!At(object, "/spec").is_object()) return "it has no spec";
  return TypeFault(object, {{"/spec/deploymentID", Type::string},
                            {"/spec/paused", Type::boolean},
                            {"/spec/offSchedule", Type::boolean},
                            {"/spec/options", Type::object},
                            {"/spec/options/namespace", Type::string},
                            {"/spec/options/defaultNamespace", Type::string},
                            {"/spec/options/helm", Type::object},
                            {"/spec/options/helm/releaseName", Type::string}});
}

std::string Overwritten(const json& object) {
  for (const json& modified : At(object, "/status/modifiedStatus")) {
    for (const json& overwritten : At(object, "/spec/options/overwrites")) {
      if (Flag(modified, "/missing") && Text(modified, "/kind") == Text(overwritten, "/kind") &&
          Text(modified, "/name") == Text(overwritten, "/name")) {
        return Text(modified, "/kind") + " " + Text(modified, "/name");
      }
    }
  }
  return "";
}

// When the condition of this type was last updated, if it is False. The agent deploys and then sets these, in
// one reconcile at a time for each BundleDeployment.
std::optional<Time> FailedAt(const json& object, std::string_view type) {
  std::optional<Time> last;
  for (const json& condition : At(object, "/status/conditions")) {
    if (Text(condition, "/type") == type && Text(condition, "/status") == "False")
      last = std::max(last.value_or(Time{}), TimeAt(condition, "/lastUpdateTime"));
  }
  return last;
}

Desired From(const std::string& upstream, const std::string& name) {
  return {.engine = kEngine, .source = fmt::format("BundleDeployment {}/{}", upstream, name)};
}

Desired AskedFor(const std::string& upstream, const std::string& name, const BundleDeployment& deployment) {
  Desired desired = From(upstream, name);
  desired.version = deployment.version;
  desired.memo[kUpstreamMemo] = upstream;
  if (!deployment.pause.empty()) return With(desired, Intent::kPaused, "it has spec." + deployment.pause);
  desired.working = deployment.working;
  desired.gave_up = deployment.gave_up;
  desired.failing = deployment.failing || deployment.gave_up;
  desired.longest_pause = kLongestBackOff;
  if (deployment.overwritten.empty()) return With(desired, Intent::kWanted, "");
  return With(desired, Intent::kReinstall,
              deployment.overwritten + ", which it took over from another bundle, is missing");
}

Desired Dropped(Desired desired, const Ownership& ownership, const std::string& why) {
  // Fleet never uninstalls its own agent.
  if (ownership.keep_resources || ownership.bundle_deployment.starts_with("fleet-agent")) {
    desired.drops_records = true;
    return With(desired, Intent::kLeft, why + ", and Fleet keeps its resources");
  }
  desired.cost_of_holding = "Until it goes, Fleet's sweep stops at it and removes no other orphan";
  desired.longest_pause = kLongestSweepPause;
  return With(desired, Intent::kUnwanted, why);
}

Desired ReadIntent(const Release& release, const Ownership& ownership, const std::string& upstream,
                   const std::map<std::string, BundleDeployment>& deployments) {
  Desired desired = From(upstream, ownership.bundle_deployment);
  const BundleDeployment* own = FindOrNull(deployments, ownership.bundle_deployment);
  if (own != nullptr && !own->fault.empty()) return With(desired, Intent::kUnknown, own->fault);
  if (own != nullptr && own->release == release.key)
    return AskedFor(upstream, ownership.bundle_deployment, *own);
  // A bundle that was renamed keeps its release, while Fleet uninstalls it for the old name's sake.
  for (const auto& [name, deployment] : deployments) {
    if (deployment.release == release.key) return AskedFor(upstream, name, deployment);
  }

  if (own == nullptr) {
    const auto& binding = release.binding;
    if (binding && binding->memo.contains(kUpstreamMemo) && binding->memo.at(kUpstreamMemo) != upstream) {
      return With(desired, Intent::kUnknown,
                  "the cluster was registered anew, and its BundleDeployment has not come back");
    }
    return Dropped(desired, ownership, "its BundleDeployment is gone");
  }
  const std::string why = "its BundleDeployment now asks for release " + ToString(own->release);
  if (!own->pause.empty()) return With(desired, Intent::kPaused, why + ", and has spec." + own->pause);
  if (own->applied == ToString(own->release)) return Dropped(desired, ownership, why);
  // A rule for shortening names that belay does not know must never pass for consent.
  if (own->shortened && own->release.ns == release.key.ns)
    return With(desired, Intent::kUnknown, why + ", which Fleet has not deployed");
  desired.successor = own->release;
  desired.gave_up = own->gave_up;
  return Dropped(desired, ownership, why);
}

}  // namespace

// Kubernetes has checked the name, so it has only lower-case letters, digits, dashes and dots.
std::string ReleaseName(const std::string& bundle_deployment) {
  std::string name = bundle_deployment;
  if (name.find('.') != std::string::npos) name += "-" + Md5Digits(name, 8);
  name = absl::StrJoin(absl::StrSplit(name, absl::ByAnyChar(".-"), absl::SkipEmpty()), "-");
  if (name.size() <= kLongestName) return name;
  return name.substr(0, kKeptOfLongName) + (name[kKeptOfLongName - 1] == '-' ? "" : "-") + Md5Digits(name, 5);
}

BundleDeployment ToBundleDeployment(const json& object) {
  const json& options = At(object, "/spec/options");
  const std::string wanted = Text(object, "/spec/deploymentID");
  const std::string release = Text(object, "/status/release");
  const bool applied = wanted == Text(object, "/status/appliedDeploymentID");
  // A chart from Git has the version that it has, whatever the options say.
  const bool fetched =
      !Text(options, "/helm/repo").empty() || Text(options, "/helm/chart").starts_with("oci://");

  BundleDeployment deployment{
      .fault = Fault(object),
      .release = {FirstOf({Text(options, "/namespace"), Text(options, "/defaultNamespace"), "default"}),
                  FirstOf({Text(options, "/helm/releaseName"), ReleaseName(Text(object, "/metadata/name"))})},
      .applied = release.substr(0, release.find(':')),
      .version = fetched ? ExactVersion(Text(options, "/helm/version")) : "",
      .overwritten = Overwritten(object),
      .working = !applied && !FailedAt(object, "Deployed"),
      // Fleet marks a deployment that it holds for hopeless as applied, with no release.
      .gave_up = applied && !wanted.empty() && release.empty(),
      .failing = FailedAt(object, "Deployed").has_value(),
      .failed = std::max(FailedAt(object, "Deployed"), FailedAt(object, "Installed")).value_or(Time{})};
  deployment.shortened =
      Text(options, "/helm/releaseName").empty() && deployment.release.name != Text(object, "/metadata/name");
  for (const std::string field : {"waitingForValues", "offSchedule", "paused"}) {
    if (Flag(object, "/spec/" + field)) deployment.pause = field;
  }
  return deployment;
}

Time LeadingSince(const json& lease) {
  return Text(lease, "/spec/holderIdentity").empty() ? Time{} : TimeAt(lease, "/spec/acquireTime");
}

std::optional<Ownership> FindOwnership(const Release& release, const std::string& agent_namespace) {
  if (release.revisions.empty()) return std::nullopt;
  const auto& annotations = release.NewestKnown()->record.chart_annotations;
  const auto read = [&](const std::string& name) {
    const auto found = annotations.find("fleet.cattle.io/" + name);
    return found == annotations.end() ? "" : found->second;
  };
  if (read("bundle-id").empty() || read("agent-namespace") != agent_namespace) return std::nullopt;
  return Ownership{read("bundle-id"), read("keep-resources") == "true"};
}

bool IsDeploying(const Release& release) {
  return release.Status() == HelmStatus::kPendingInstall || release.Status() == HelmStatus::kPendingUpgrade;
}

Desired DescribeTakeOver(const Release& release, const std::string& upstream,
                         const std::map<std::string, BundleDeployment>& deployments) {
  if (release.level != Level::kProtected || release.Status() != HelmStatus::kDeployed ||
      release.Newest()->record.chart_annotations.contains("fleet.cattle.io/bundle-id"))
    return {};
  for (const auto& [name, deployment] : deployments) {
    if (deployment.release != release.key || !deployment.failing || !deployment.fault.empty()) continue;
    Desired desired = AskedFor(upstream, name, deployment);
    // Fleet has not deployed this release, so it has no word on its removal.
    if (desired.intent == Intent::kWanted) return desired;
  }
  return {};
}

Desired Describe(const Release& release, const Ownership& ownership, const std::string& upstream,
                 const std::map<std::string, BundleDeployment>& deployments, Time leading_since) {
  Desired desired = ReadIntent(release, ownership, upstream, deployments);
  if (!IsDeploying(release)) return desired;
  const BundleDeployment* own = FindOrNull(deployments, ownership.bundle_deployment);
  desired.writer = {release.Newest()->record.resource_version, leading_since, own ? own->failed : Time{}};
  return desired;
}

}  // namespace belay::adapters::fleet
