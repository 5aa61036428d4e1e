// Sveltos's objects, cut down to what bears on one cluster's Helm releases.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/kube/target.h"
#include "agent/model/common.h"
#include "agent/model/desired.h"
#include "agent/model/object.h"
#include "agent/model/release.h"

namespace belay::adapters::sveltos {

inline constexpr const char* kEngine = "Sveltos";

struct ClusterId {
  bool capi = false;  // A Cluster API Cluster; otherwise a SveltosCluster.
  std::string ns;
  std::string name;

  std::string kind() const { return capi ? "Cluster" : "SveltosCluster"; }
  kube::Target target() const;
  auto operator<=>(const ClusterId&) const = default;
};

// From "sveltos/NAMESPACE/NAME" or "capi/NAMESPACE/NAME".
absl::StatusOr<ClusterId> ParseClusterId(const std::string& text);
// "Kind namespace/name"
std::string ToString(const ClusterId& id);

struct Cluster {
  std::map<std::string, std::string> labels;
  bool paused = false;
  bool terminating = false;

  bool operator==(const Cluster&) const = default;
};

struct Chart {
  ReleaseKey release;  // Either part may be a Go template.
  std::string version;
  bool uninstall = false;

  bool operator==(const Chart&) const = default;
};

// One term of a label selector.
struct Requirement {
  std::string key;
  bool negated = false;
  std::vector<std::string> values;  // Empty: any value.

  bool operator==(const Requirement&) const = default;
};

// What a profile has, and each of its ClusterSummaries has a copy of.
struct Spec {
  std::string fault;  // Why belay cannot read it.
  std::string pause;  // What keeps Sveltos from changing releases.
  std::vector<Chart> charts;
  bool has_refs = false;  // policyRefs or kustomizationRefs.
  bool one_time = false;
  bool leave_policies = false;
  bool terminating = false;

  bool operator==(const Spec&) const = default;
};

// A ClusterProfile or a Profile.
struct Profile {
  Spec spec;
  std::vector<Requirement> selector;  // Empty selects no cluster.
  std::set<ClusterId> named;          // By clusterRefs.
  std::set<ClusterId> matching;  // As Sveltos last worked out. It leaves out a cluster that is not ready.
  bool has_sets = false;
  std::vector<std::string> depends_on;

  bool operator==(const Profile&) const = default;
};

// What a ClusterSummary says of the objects of its policyRefs and kustomizationRefs.
struct Resources {
  std::set<GroupKind> kinds;
  std::string state;  // Differs after each attempt to deploy or remove them.
  bool failing = false;

  bool operator==(const Resources&) const = default;
};

struct Summary {
  std::string uid;
  Time created{};
  std::string profile_kind;
  std::string profile_name;
  Spec spec;
  std::set<ReleaseKey> managing;
  std::set<ReleaseKey> in_conflict;  // Those that it would take over.
  bool working = false;
  bool gave_up = false;
  bool failing = false;
  Resources resources;
  Time failed{};  // When Sveltos reported that its last attempt to deploy the charts had failed.

  bool operator==(const Summary&) const = default;
};

Cluster ToCluster(const json& object);
Profile ToProfile(const json& object);
Summary ToSummary(const json& object);

// What Sveltos's objects say of a release. Nothing here makes a request.

// The management cluster, as it bears on one managed cluster. Each map is by name.
struct Management {
  const ClusterId& id;
  const Cluster* cluster;  // Null when it is gone.
  const std::map<std::string, Summary>& summaries;
  const std::map<std::string, Profile>& cluster_profiles;
  const std::map<std::string, Profile>& profiles;  // Of the cluster's namespace.
};

// A ClusterSummary shows whose the release is, be it Helm's or the objects that resources.h tracks. Its
// profile shows whether anyone still wants it.
Desired Describe(const Release& release, const Management& management);

}  // namespace belay::adapters::sveltos
