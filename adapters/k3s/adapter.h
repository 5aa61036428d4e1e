// The HelmCharts of k3s and RKE2. Their controller runs Helm from a script, in a Job.
#pragma once

#include "adapters/in_cluster.h"

namespace belay::adapters::k3s {

inline constexpr const char* kEngine = "k3s";

struct HelmChart {
  std::string fault;   // Why belay cannot read it.
  ReleaseKey release;  // Empty when its records are not in Secrets.
  std::string version;
  bool unmanaged = false;
  bool terminating = false;
  bool reinstalls = false;  // Its failurePolicy, unless a HelmChartConfig overrides that.
  bool gave_up = false;

  bool operator==(const HelmChart&) const = default;
};

HelmChart ToHelmChart(const json& object);
Desired Describe(const Release& release, const Items<HelmChart>& charts);

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& guarded);

}  // namespace belay::adapters::k3s
