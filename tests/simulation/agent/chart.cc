#include "tests/simulation/agent/chart.h"

#include <algorithm>

namespace belay::simulation {
namespace {

// In the order of Part.
const std::array<ObjectRef, kPartCount> kRefs = {{
    {"apps", "Deployment", "prod", "operator"},
    {"", "ConfigMap", "prod", "config"},
    {"apps", "StatefulSet", "prod", "cache"},
    {"", "PersistentVolumeClaim", "prod", "db"},
    {"", "PersistentVolumeClaim", "prod", "queue"},
    {"", "PersistentVolumeClaim", "prod", "backup"},
    {"apiextensions.k8s.io", "CustomResourceDefinition", "", "orders.shop.io"},
    {"", "PersistentVolumeClaim", "prod", "uploads"},
    {"batch", "Job", "prod", "migrate"},
    {"batch", "Job", "prod", "wipe"},
    {"batch", "Job", "prod", "notify"},
    {"shop.io", "Order", "prod", "first"},
    {"", "PersistentVolumeClaim", "prod", "data-cache-0"},
    {"", "PersistentVolumeClaim", "prod", "data-cache-1"},
    {"", "PersistentVolume", "", "disk"},
}};

}  // namespace

const ObjectRef& RefOf(Part part) { return kRefs.at(part); }

Part PartNamed(const ObjectRef& ref) {
  return static_cast<Part>(std::ranges::find(kRefs, ref.name, &ObjectRef::name) - kRefs.begin());
}

std::vector<std::string> EventsOf(Part hook) {
  if (hook == kHookClaim) return {"pre-install", "pre-upgrade"};
  if (hook == kMigrateJob) return {"pre-upgrade"};
  return {hook == kWipeJob ? "pre-delete" : "post-delete"};
}

std::string NamesIn(Chart chart) {
  std::string names;
  for (std::size_t part = 0; part < chart.size(); ++part) {
    if (chart[part]) names += " " + kRefs.at(part).name;
  }
  return "[" + names + " ]";
}

}  // namespace belay::simulation
