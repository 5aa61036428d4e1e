// What one Helm release Secret says. All of it is untrusted: a tenant can write a record.
#pragma once

#include <cstddef>

#include "agent/model/common.h"
#include "agent/model/object.h"

namespace belay {

enum class HelmStatus : std::uint8_t {
  kUnknown,
  kDeployed,
  kSuperseded,
  kFailed,
  kUninstalling,
  kUninstalled,
  kPendingInstall,
  kPendingUpgrade,
  kPendingRollback,
};

// Helm's spelling, such as "pending-install".
std::string_view ToString(HelmStatus status);
// kUnknown for any other text.
HelmStatus ParseHelmStatus(std::string_view text);
bool IsPending(HelmStatus status);
// kUninstalling or kUninstalled.
bool IsUninstall(HelmStatus status);

struct ManifestObject {
  ObjectRef ref;        // In the release's namespace, unless it names one or IsBuiltInClusterScoped.
  std::string version;  // Of its apiVersion.
  bool keep = false;    // helm.sh/resource-policy: keep
  bool has_claim_templates = false;

  bool operator==(const ManifestObject&) const = default;
};

struct Hook {
  ManifestObject object;
  std::vector<std::string> events;  // "pre-delete" and so on.
  int weight = 0;
  std::vector<std::string> delete_policies;
  std::string phase;          // Of its last run: "Running", "Succeeded", "Failed", "Unknown", or empty.
  std::string generate_name;  // Set when its object has no name.

  bool Serves(std::string_view event) const;
  // Whether Helm deletes an existing object of its name before it runs the hook.
  bool ReplacesObject() const;
  // Whether its object is meant to last no longer than one run.
  bool IsScratch() const;
  bool ServesDelete() const;
  bool ServesOnlyDelete() const;
  bool operator==(const Hook&) const = default;
};

struct Contents {
  std::vector<ManifestObject> objects;
  std::vector<Hook> hooks;           // In the order that Helm runs them: by weight, then name.
  std::vector<ManifestObject> crds;  // From the chart's crds/ folder.

  const ManifestObject* FindObject(const ObjectRef& ref) const;
  const Hook* FindHook(const ObjectRef& ref) const;
  bool operator==(const Contents&) const = default;
};

struct Record {
  ReleaseKey release;
  int revision = 0;
  // Helm's first_deployed, in UTC to the nanosecond. Upgrades and rollbacks carry it on; an install starts
  // anew.
  std::string install;
  HelmStatus status = HelmStatus::kUnknown;
  std::string description;
  std::string chart;
  std::string chart_version;
  std::string app_version;
  std::map<std::string, std::string> chart_annotations;
  bool has_subcharts = false;  // Helm's record leaves their files out, crds/ included.
  Time deployed_at{};          // Helm's last_deployed.
  Contents contents;
  std::string digest;  // Of the manifest and the hooks' manifests: a status change leaves it as it is.

  // Of the Secret.
  std::string uid;
  std::string resource_version;
  Time created{};
  std::size_t stored_bytes = 0;  // What counts towards a Secret's limit of 1 MiB.
  std::string manager;           // The field manager that last wrote the record.
  Time written{};                // When Helm last did, by its own clock.
  bool set_aside = false;        // belay has relabelled it, so that Helm does not find it.

  std::string target_ns;  // Where its objects go. Empty when that is the Secret's namespace.

  const std::string& objects_ns() const { return target_ns.empty() ? release.ns : target_ns; }

  bool operator==(const Record&) const = default;
};

}  // namespace belay
