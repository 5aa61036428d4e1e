// Reads live objects as the teardown planner wants them, and deletes them by UID. Its const methods are
// thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/core/teardown.h"
#include "agent/kube/client.h"
#include "agent/kube/list.h"
#include "agent/model/catalog.h"
#include "agent/model/teardown.h"
#include "agent/runtime/inventory.h"

namespace belay::teardown {

inline const GroupKind kCrdKind{"apiextensions.k8s.io", "CustomResourceDefinition"};
inline const GroupKind kNamespaceKind{"", "Namespace"};
// Webhook configurations and APIServices.
inline const std::vector<GroupKind> kExtensionKinds = {
    {"admissionregistration.k8s.io", "MutatingWebhookConfiguration"},
    {"admissionregistration.k8s.io", "ValidatingWebhookConfiguration"},
    {"apiregistration.k8s.io", "APIService"}};

inline ObjectRef CrdNamed(const std::string& name) { return {kCrdKind.group, kCrdKind.kind, "", name}; }

class Reader {
 public:
  // With `inventory`, what it finds says which of that one's engines tracks it.
  Reader(kube::Client client, std::shared_ptr<const Catalog> catalog,
         const runtime::Inventory* inventory = nullptr)
      : client_(std::move(client)), catalog_(std::move(catalog)), inventory_(inventory) {}

  const kube::Client& client() const { return client_; }
  const Catalog& catalog() const { return *catalog_; }
  Reader WithTimeout(std::chrono::milliseconds timeout) const {
    return {client_.WithTimeout(timeout), catalog_, inventory_};
  }

  // From now on, asks for the CRD's instances in the version in which they are stored. That works when its
  // conversion webhook has gone.
  void AvoidConversion(const Found& crd);

  // NotFound when the kind is not served, and Unavailable when discovery cannot tell.
  absl::StatusOr<kube::Target> TargetOf(const ObjectRef& ref) const;

  // The whole object, or null when it does not exist.
  absl::StatusOr<json> Get(const ObjectRef& ref) const;
  absl::StatusOr<std::optional<Found>> Find(const ObjectRef& ref) const;
  absl::Status Delete(const Sighting& object) const;
  // False when it cannot be read.
  bool IsAbsent(const ObjectRef& ref) const;
  // In every namespace when `ns` is empty. A kind that is not served has no objects.
  absl::StatusOr<std::vector<Found>> List(const GroupKind& kind, const std::string& ns = "",
                                          const std::string& labels = "", bool owned_only = false) const;
  absl::StatusOr<std::vector<json>> ListWhole(const GroupKind& kind, const std::string& ns = "",
                                              const std::string& labels = "") const;

  // Of kExtensionKinds. Those that the caller may not list are left out.
  absl::StatusOr<std::vector<Found>> ListExtensions() const;
  // False only when the Service is shown to have no ready endpoint.
  bool IsServed(const ObjectRef& service) const;
  // The kinds of objects that can be deleted, without Events.
  std::vector<GroupKind> StoredKinds(bool namespaced_only) const;

 private:
  Found ToFound(const json& object, const GroupKind& kind) const;

  kube::Client client_;
  std::shared_ptr<const Catalog> catalog_;
  const runtime::Inventory* inventory_;
};

// Tells whether Pods run, or can.

struct Nodes {
  std::optional<std::set<std::string>> ready;  // Empty when the caller may not list them.

  bool none() const { return ready && ready->empty(); }
  bool IsReady(const std::string& name) const { return !name.empty() && (!ready || ready->contains(name)); }
};

inline constexpr const char* kNoNodes = "the cluster has no ready node";

Nodes ReadNodes(const Reader& reader);

// What keeps the Pod from starting; empty when nothing shows.
std::string ObstacleOf(const json& pod, const Nodes& nodes);
// Such as "container main exited with status 1"; empty when none has failed.
std::string FailureOf(const json& pod);
// Whether a main container has started, or any has failed.
bool HasRun(const json& pod);

struct ControllerState {
  Controller state = Controller::kUnknown;
  std::string text;  // Names the workloads, with the reason if they are down.
};

// kRunning when any Pod of these workloads runs or is starting.
ControllerState ReadControllers(const Reader& reader, const std::set<ObjectRef>& workloads,
                                const Nodes& nodes);

}  // namespace belay::teardown
