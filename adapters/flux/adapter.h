// The HelmReleases of Flux's helm-controller.
#pragma once

#include "adapters/in_cluster.h"

namespace belay::adapters::flux {

inline constexpr const char* kEngine = "Flux";

struct HelmRelease {
  struct Place {
    ReleaseKey release;  // Empty for none, and for one in another cluster.
    std::string target_ns;

    bool operator==(const Place&) const = default;
  };

  std::string fault;  // Why belay cannot read it.
  Place asked;        // By its spec.
  Place installed;    // By its status. This is what Flux uninstalls.
  std::string version;
  bool suspended = false;
  bool terminating = false;
  bool working = false;
  bool failing = false;
  bool stalled = false;
  bool uninstall_failed = false;  // Other than for a remediation, and Flux is still trying.
  bool has_retries = false;       // After a remediation it would deploy again.

  bool operator==(const HelmRelease&) const = default;
};

HelmRelease ToHelmRelease(const json& object);
Desired Describe(const Release& release, const Items<HelmRelease>& objects);

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& guarded);

}  // namespace belay::adapters::flux
