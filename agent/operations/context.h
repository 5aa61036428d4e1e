// What every action works with, in the agent and in the command line alike.
#pragma once

#include <absl/status/status.h>

#include "agent/core/policy_parameter.h"
#include "agent/journal/journal.h"
#include "agent/kube/client.h"
#include "agent/kube/discovery.h"
#include "agent/model/object.h"
#include "agent/operations/action.h"
#include "agent/runtime/inventory.h"
#include "agent/runtime/resources.h"
#include "agent/telemetry/metrics.h"

namespace belay::backup {
class Backups;
}  // namespace belay::backup

namespace belay::trash {
class Controller;
}  // namespace belay::trash

namespace belay::operations {

// Such as "helm upgrade is running as process 4242".
std::vector<std::string> FindHelmProcesses(const ReleaseKey& key);

struct Caller {
  std::string name;                        // For the journal.
  kube::Client client;                     // Has the caller's rights. Every change goes through it.
  std::optional<kube::Identity> identity;  // Empty when the caller is this process itself.
  bool automatic = false;                  // The agent decided by itself; nobody asked.
  std::optional<kube::Client>
      own_token;  // Acts with the token that came with the call, if the cluster takes it.
  // The request's share of the agent's memory. An operation keeps it, since it outlasts its call.
  std::shared_ptr<const void> request_share;
};

struct Context {
  kube::Client client;  // This process's own rights.
  runtime::Inventory& inventory;
  kube::DiscoveryCache& discovery;
  journal::Journal& journal;
  telemetry::Metrics& metrics;
  std::string helm = "helm";  // The program.
  // Set in the agent alone: returns once the guard in the API server matches the inventory.
  std::function<absl::Status()> settle_guard;
  std::function<core::PolicyGaps()> policy_gaps;  // Likewise.

  std::function<std::vector<std::string>(const ReleaseKey&)> find_helm_processes = FindHelmProcesses;

  trash::Controller* trash = nullptr;  // Set in the agent alone.
  backup::Backups* backups = nullptr;  // Likewise.

  bool beside_agent = false;  // An agent is running, but cannot act with this process's rights.
  bool autopilot = false;     // As in admission::Placement.

  bool in_agent() const { return settle_guard != nullptr; }
};

// An action that `spec` asks for on one release. It refers to its context, caller and spec.
template <typename Spec>
class ReleaseAction : public Action {
 public:
  ReleaseAction(Context& context, const Caller& caller, ReleaseKey key, const Spec& spec)
      : context_(context), caller_(caller), key_(std::move(key)), spec_(spec) {}

 protected:
  Context& context_;
  const Caller& caller_;
  const ReleaseKey key_;
  const Spec& spec_;
};

struct Right {
  std::string verb;
  std::string group;
  std::string resource;  // Or "resource/subresource".
  std::string ns;        // Empty for every namespace.
  std::string name;
};

// A REASON_FORBIDDEN refusal unless Kubernetes grants the caller this right.
absl::Status Require(const Context& context, const Caller& caller, const Right& right);

// Whether a request by `client` itself would be allowed.
absl::StatusOr<bool> MayAct(const kube::Client& client, const Right& right);

// What Helm needs to read the releases of `ns`.
inline Right ReadRight(const std::string& ns) { return {"list", "", "secrets", ns}; }

// What a caller may see of a release's history. That of an earlier Namespace of the same name was another
// tenant's, and takes the right to read every namespace.
struct Tenancy {
  std::optional<std::string> namespace_uid;  // Unset when the caller may see it all.
  Time since{};

  bool Shows(const Revision& revision) const;
  // Whether it shows all that a command on the release could act on or restore.
  bool Shows(const Release& release) const;
};
absl::StatusOr<Tenancy> TenancyOf(const Context& context, const Caller& caller, const Release& release);

// InvalidArgument for a name that no release can have; then as Require with ReadRight, and refused unless the
// caller's Tenancy shows the release.
absl::Status RequireReadable(const Context& context, const Caller& caller, const ReleaseKey& key);

Event EventOf(const ReleaseKey& key, const Caller& caller, std::string_view kind, std::string what,
              std::string why);

// Journals a decision, which then takes effect. A refusal when the core will not have it.
absl::Status Decide(Context& context, const ReleaseKey& key, core::Decision decision);

// With no agent, gives the ledgers of the releases that have been read the live data of `ns`, or of every
// namespace.
absl::Status RefreshLedgers(Context& context, const std::string& ns);

// Has a release that was just read look for each of its objects.
absl::Status CheckObjects(Context& context, const ReleaseKey& key);

// Reads the release and its engine afresh. NotFound when neither Helm nor the journal knows it.
absl::StatusOr<ReleaseSnapshot> ReadKnown(Context& context, const ReleaseKey& key);

}  // namespace belay::operations
