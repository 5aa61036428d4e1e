#include "adapters/sveltos/objects.h"

#include <absl/strings/str_split.h>

#include "adapters/fields.h"
#include "agent/base/status.h"
#include "agent/model/containers.h"

namespace belay::adapters::sveltos {
namespace {

bool IsName(const std::string& text) {
  return !text.empty() &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-") == std::string::npos;
}

// The field's value. One that is not among `known` is a fault.
std::string Word(const json& object, std::string_view pointer, std::initializer_list<std::string_view> known,
                 Spec& spec) {
  std::string word = Text(object, pointer);
  if (!At(object, pointer).is_null() && !Contains(known, word)) {
    spec.fault = fmt::format("belay does not know the {} {}", pointer.substr(1),
                             DumpJson(At(object, pointer)).substr(0, 100));
  }
  return word;
}

Spec ToSpec(const json& object, const json& fields) {
  Spec spec{.terminating = IsTerminating(object)};
  const std::string mode =
      Word(fields, "/syncMode", {"Continuous", "ContinuousWithDriftDetection", "OneTime", "DryRun"}, spec);
  spec.one_time = mode == "OneTime";
  spec.leave_policies =
      Word(fields, "/stopMatchingBehavior", {"WithdrawPolicies", "LeavePolicies"}, spec) == "LeavePolicies";
  for (const std::string annotation : {"cluster.x-k8s.io/paused", "profile.projectsveltos.io/paused"}) {
    if (At(object, "/metadata/annotations").contains(annotation)) spec.pause = "the annotation " + annotation;
  }
  if (mode == "DryRun") spec.pause = "syncMode DryRun";

  for (const json& chart : At(fields, "/helmCharts")) {
    spec.charts.push_back({{Text(chart, "/releaseNamespace"), Text(chart, "/releaseName")},
                           ExactVersion(Text(chart, "/chartVersion")),
                           Word(chart, "/helmChartAction", {"Install", "Uninstall"}, spec) == "Uninstall"});
    const ReleaseKey& release = spec.charts.back().release;
    if (release.ns.empty() || release.name.empty()) spec.fault = "one of its helmCharts names no release";
  }
  spec.has_refs = !At(fields, "/policyRefs").empty() || !At(fields, "/kustomizationRefs").empty();
  const std::string mistyped = TypeFault(fields, {{"/helmCharts", Type::array},
                                                  {"/policyRefs", Type::array},
                                                  {"/kustomizationRefs", Type::array},
                                                  {"/clusterSelector", Type::object},
                                                  {"/clusterSelector/matchLabels", Type::object},
                                                  {"/clusterRefs", Type::array},
                                                  {"/dependsOn", Type::array}});
  if (!mistyped.empty()) spec.fault = mistyped;
  if (!fields.is_object()) spec.fault = "it has no spec";
  return spec;
}

std::set<ClusterId> ToClusterIds(const json& references) {
  std::set<ClusterId> ids;
  for (const json& ref : references) {
    ids.insert({Text(ref, "/kind") != "SveltosCluster", Text(ref, "/namespace"), Text(ref, "/name")});
  }
  return ids;
}

Resources ToResources(const json& status) {
  Resources resources;
  // Older versions list the kinds in featureSummaries.
  for (const char* list : {"/featureSummaries", "/deployedGVKs"}) {
    for (const json& feature : At(status, list)) {
      if (Text(feature, "/featureID") == "Helm") continue;
      for (const std::string& text : Texts(feature, "/deployedGroupVersionKind")) {
        const std::vector<std::string> parts =
            absl::StrSplit(text, absl::MaxSplits('.', 2));  // Kind.version.group
        resources.kinds.insert({parts.size() > 2 ? parts[2] : "", parts[0]});
      }
      resources.state +=
          Text(feature, "/status") + Text(feature, "/hash") + Text(feature, "/lastAppliedTime");
      resources.failing |=
          Number(feature, "/consecutiveFailures") > 0 || !Text(feature, "/failureMessage").empty();
    }
  }
  return resources;
}

}  // namespace

kube::Target ClusterId::target() const {
  if (capi) return {"cluster.x-k8s.io", "v1beta2", "clusters", ns, name};
  return {"lib.projectsveltos.io", "v1beta1", "sveltosclusters", ns, name};
}

absl::StatusOr<ClusterId> ParseClusterId(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '/');
  if (parts.size() != 3 || (parts[0] != "sveltos" && parts[0] != "capi") || !IsName(parts[1]) ||
      !IsName(parts[2])) {
    return InvalidArgument("--sveltos-cluster takes sveltos/NAMESPACE/NAME or capi/NAMESPACE/NAME");
  }
  return ClusterId{parts[0] == "capi", parts[1], parts[2]};
}

std::string ToString(const ClusterId& id) { return fmt::format("{} {}/{}", id.kind(), id.ns, id.name); }

Cluster ToCluster(const json& object) {
  return {TextMap(object, "/metadata/labels"), Flag(object, "/spec/paused"), IsTerminating(object)};
}

Profile ToProfile(const json& object) {
  const json& fields = At(object, "/spec");
  Profile profile{.spec = ToSpec(object, fields),
                  .named = ToClusterIds(At(fields, "/clusterRefs")),
                  .matching = ToClusterIds(At(object, "/status/matchingClusters")),
                  .has_sets = !At(fields, "/setRefs").empty(),
                  .depends_on = Texts(fields, "/dependsOn")};
  for (const auto& [key, value] : TextMap(fields, "/clusterSelector/matchLabels")) {
    profile.selector.push_back({.key = key, .values = {value}});
  }
  for (const json& term : At(fields, "/clusterSelector/matchExpressions")) {
    const std::string op = Word(term, "/operator", {"In", "NotIn", "Exists", "DoesNotExist"}, profile.spec);
    profile.selector.push_back(
        {Text(term, "/key"), op == "NotIn" || op == "DoesNotExist", Texts(term, "/values")});
  }
  return profile;
}

Summary ToSummary(const json& object) {
  Summary summary{.uid = Text(object, "/metadata/uid"),
                  .created = TimeAt(object, "/metadata/creationTimestamp"),
                  .spec = ToSpec(object, At(object, "/spec/clusterProfileSpec")),
                  .resources = ToResources(At(object, "/status"))};
  for (const json& owner : At(object, "/metadata/ownerReferences")) {
    if (const std::string kind = Text(owner, "/kind"); kind == "ClusterProfile" || kind == "Profile") {
      summary.profile_kind = kind;
      summary.profile_name = Text(owner, "/name");
    }
  }
  if (summary.profile_name.empty()) summary.spec.fault = "no profile owns it";
  for (const json& entry : At(object, "/status/helmReleaseSummaries")) {
    (Text(entry, "/status") == "Managing" ? summary.managing : summary.in_conflict)
        .insert({Text(entry, "/releaseNamespace"), Text(entry, "/releaseName")});
  }
  for (const json& feature : At(object, "/status/featureSummaries")) {
    if (Text(feature, "/featureID") != "Helm") continue;
    // Between retries the status is Provisioning too.
    const bool failing = summary.failing = Number(feature, "/consecutiveFailures") > 0;
    summary.working = Text(feature, "/status") == "Provisioning" && !failing;
    // A failure with no hash is not an attempt's result, and can be reported while Helm is at work.
    if (failing && !Text(feature, "/hash").empty()) summary.failed = TimeAt(feature, "/lastAppliedTime");
    summary.gave_up = Text(feature, "/status") == "FailedNonRetriable";
  }
  return summary;
}

}  // namespace belay::adapters::sveltos
