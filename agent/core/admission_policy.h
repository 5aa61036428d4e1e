// What the admission policy, the admission policy inside the API server, is told about each release.
//
// Its parameter is a set of entries SUBJECT_NAMESPACE_NAME, whose last two parts name the release:
//   release              its records may not be uninstalled
//   hook_KIND_NS_NAME    this delete-only hook may not be created
//   data_KIND_NS_NAME    this object may not be deleted, though the static rule does not cover it
//   holds_NS             this Namespace may not be deleted
//   allow_SECONDS        its marked objects created up to this Unix time may be deleted
//   pass_UID             this one object may be deleted
//   tracked_ID           no delete-only hook whose tracking annotation names ID may be created
//   labelled_ID          the same, for an instance label
#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>

#include "agent/model/catalog.h"
#include "agent/model/claims.h"
#include "agent/model/snapshot.h"

namespace belay::core {

// A Secret's key has at most 253 characters, and the release's part takes up to 118.
inline constexpr std::size_t kMaxPolicySubject = 130;

using PolicyEntries = std::set<std::string>;

struct GuardScope {
  PolicyEntries entries;
  std::set<GroupKind>
      policy_hook_kinds;  // What the entries name, and so what the admission policy must be shown.
  std::set<GroupKind> policy_data_kinds;
  std::set<GroupKind> hook_kinds;  // What the webhook must be shown.
  std::set<GroupKind> object_kinds;
  // The labels by which the webhook knows tracked objects. The empty one stands for the annotation.
  std::set<std::string> tracking_labels;
};

GuardScope PlanGuard(std::span<const ReleaseSnapshot> snapshots, const Claims& claims,
                     const Catalog& catalog);

// Turns the release's entries into leave to delete what it had made by `until`.
void LiftRelease(PolicyEntries& entries, const ReleaseKey& key, Time until);

std::string PassEntry(const ReleaseKey& key, const std::string& uid);

// Whether the admission policy might refuse to delete `object`. Errs towards true.
bool PolicyMayRefuse(const PolicyEntries& entries, const LiveObject& object);

}  // namespace belay::core
