// What people have said about releases.
#pragma once

#include "agent/model/common.h"
#include "agent/model/desired.h"
#include "agent/model/object.h"
#include "agent/model/release.h"

namespace belay {

// Where the agent keeps its own objects. A release there is guarded only by a policy that names it.
inline constexpr const char* kSystemNamespace = "belay-system";
// The Lease there that the active agent holds. It lasts as long as the installation, and every user may read
// it.
inline constexpr const char* kLeaseName = "belay";

// Stands in a list whose key was written with no entries. No name matches it.
inline constexpr const char* kNoEntries = "<no entries>";

// Objects of one kind. Each other field that is not empty must match too.
struct ObjectSelector {
  GroupKind kind;
  std::string ns;
  std::string name;
  std::string labels;  // A Kubernetes label selector.
};

struct TeardownSettings {
  std::optional<Seconds> hook_deadline;
  std::optional<int> hook_backoff_limit;
  std::optional<bool> skip_unrunnable_hooks;
  std::optional<bool> crds;
  std::optional<bool> namespaces;
  std::optional<bool> unattended;
  std::vector<ObjectSelector> extra_objects;  // Each is gone before the next is deleted.
  std::vector<std::string> extra_crds;
};

// What a ReleasePolicy sets, or all that select one release set together.
struct Settings {
  std::optional<Level> level;
  bool auto_repair = true;
  std::vector<GroupKind> data_kinds;  // The kind "*" stands for every object.
  TeardownSettings teardown;
  std::optional<bool> auto_rollback;
  std::optional<bool> let_go_orphans;
  std::shared_ptr<const std::set<GroupKind>>
      default_data_kinds;            // Those of the policy that ships with belay.
  std::optional<Seconds> retention;  // How long the trash keeps a volume. Zero turns it off.
  std::optional<Seconds> longest_permit;
};

struct Policy {
  std::string name;
  std::string version;  // Differs after any change to its spec.
  // Each list that is not empty must have a match. "*" stands for any run of characters.
  std::vector<std::string> namespaces;
  std::vector<std::string> names;
  std::vector<std::string> charts;
  Settings settings;
  std::string uid;
  std::int64_t generation = 0;

  // False for the policy that ships with belay.
  bool IsStored() const { return !uid.empty(); }
};

struct PermitObject {
  std::string kind;
  std::string ns;  // Empty matches any.
  std::string name;

  bool operator==(const PermitObject&) const = default;
};

enum class PermitState : std::uint8_t {
  kPending,  // No agent has acknowledged it.
  kActive,
  kNoRelease,
  kOtherInstall,
  kUsed,
  kExpired,
  kRevoked,
};

std::string_view ToString(PermitState state);

// The most that `belay permit` gives.
inline constexpr Seconds kLongestPermit = std::chrono::days(30);
inline constexpr std::size_t kMaxPermitReason = 1024;

// In a snapshot it is as core::InEffect has made it.
struct Permit {
  std::string name;
  std::string uid;
  ReleaseKey release;
  std::vector<PermitObject> objects;  // Empty: the whole release.
  std::string reason;
  std::string requested_by;
  Time created{};
  Time expires{};
  std::string install;     // Empty until it is bound.
  bool journaled = false;  // The agent has recorded and acknowledged it.
  bool used = false;
  bool spent = false;          // A removal began under it, so it starts no other.
  bool detached = false;       // It stands in kSystemNamespace, since the release's namespace has gone.
  bool misplaced = false;      // It names another namespace, and may not.
  bool names_nothing = false;  // Its spec.objects is there, with no entries.
  bool in_chart = false;       // The release's own chart made it.
  bool by_command = false;     // belay's command line or API made it.
  std::string digest;          // The same for each permit that one manifest creates.
  bool revoked = false;
  std::string revoked_by;
  std::string revoke_reason;
  PermitState shown = PermitState::kPending;  // What its status says,
  Time shown_expiry{};                        // and of when it expires.
  Time asked_until{};                         // In a snapshot, its spec.expiresAt.
  bool is_copy = false;                       // In a snapshot, whether it repeats an earlier permit.

  bool IsMiswritten() const { return misplaced || names_nothing; }
  std::string ns() const { return detached ? kSystemNamespace : release.ns; }
  bool operator==(const Permit&) const = default;
};

// The state in full sentences.
std::string Explain(const Permit& permit, PermitState state);

}  // namespace belay
