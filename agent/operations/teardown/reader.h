// Reads live objects as the teardown planner wants them. Thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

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

  // NotFound when the kind is not served, and Unavailable when discovery cannot tell.
  absl::StatusOr<kube::Target> TargetOf(const ObjectRef& ref) const;

  // The whole object, or null when it does not exist.
  absl::StatusOr<nlohmann::json> Get(const ObjectRef& ref) const;
  absl::StatusOr<std::optional<Found>> Find(const ObjectRef& ref) const;
  // False when it cannot be read.
  bool IsAbsent(const ObjectRef& ref) const;
  // In every namespace when `ns` is empty. A kind that is not served has no objects.
  absl::StatusOr<std::vector<Found>> List(const GroupKind& kind, const std::string& ns = "",
                                          const std::string& labels = "", bool owned_only = false) const;
  absl::StatusOr<std::vector<nlohmann::json>> ListWhole(const GroupKind& kind, const std::string& ns = "",
                                                        const std::string& labels = "") const;

  // Of kExtensionKinds. Those that the caller may not list are left out.
  absl::StatusOr<std::vector<Found>> ListExtensions() const;
  // False only when the Service is shown to have no ready endpoint.
  bool IsServed(const ObjectRef& service) const;
  // The kinds of objects that can be deleted, without Events.
  std::vector<GroupKind> StoredKinds(bool namespaced_only) const;

 private:
  Found ToFound(const nlohmann::json& object, const GroupKind& kind) const;

  kube::Client client_;
  std::shared_ptr<const Catalog> catalog_;
  const runtime::Inventory* inventory_;
};

}  // namespace belay::teardown
