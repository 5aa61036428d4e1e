#include "tests/simulation/agent/cluster.h"

#include <ranges>
#include <string>

namespace belay::simulation {

const Secret* Cluster::Last() const {
  for (const auto& [revision, secret] : std::views::reverse(records)) {
    if (!secret.corrupt) return &secret;
  }
  return nullptr;
}

const Secret* Cluster::LastFound() const {
  for (const auto& [revision, secret] : std::views::reverse(records)) {
    if (!secret.corrupt && !secret.aside) return &secret;
  }
  return nullptr;
}

bool Cluster::IsFirstNameReserved() const {
  return std::ranges::any_of(records, [&](const auto& each) { return each.second.uid == first_name_owner; });
}

const Secret* Cluster::Deployed() const {
  for (const auto& [revision, secret] : std::views::reverse(records)) {
    if (!secret.corrupt && secret.status == HelmStatus::kDeployed) return &secret;
  }
  return nullptr;
}

const Secret* Cluster::Find(int revision) const {
  const auto found = records.find(revision);
  return found == records.end() ? nullptr : &found->second;
}

Chart Cluster::Listed() const {
  if (tracked) return application.chart;
  return Last() == nullptr ? Chart() : Last()->chart;
}

bool Cluster::TakesClaims(Part part) const {
  return part == kStatefulSet && deletes_claims && std::ranges::any_of(kReplicaClaims, [&](Part claim) {
           return objects.at(claim).exists() && !IsScaledAway(claim);
         });
}

LiveObject Cluster::Read(Part part) const {
  const Object& object = objects.at(part);
  LiveObject live{.ref = RefOf(part),
                  .uid = std::to_string(object.uid),
                  .created = object.created,
                  .terminating = object.terminating,
                  .keep = object.kept != 0,
                  .allow_delete = object.allow_delete};
  if (IsHook(part)) {
    live.hook_events = EventsOf(part);
  } else if (part == kOrder) {
    live.finalizers = {"shop.io/refund"};
  } else if (part == kVolume) {
    live.claim = {RefOf(bound_claim), std::to_string(objects.at(bound_claim).uid)};
  } else if (IsReplicaClaim(part)) {
    if (deletes_claims) live.owners = {{RefOf(kStatefulSet), std::to_string(objects[kStatefulSet].uid)}};
  } else if (!tracked) {
    live.mark = object.adopted ? kAdopter : kKey;
  }
  return live;
}

LiveObject MetadataOf(const Secret& record) {
  return {.ref = {"", "Secret", kKey.ns, "sh.helm.release.v1.shop.v" + std::to_string(record.revision)},
          .uid = std::to_string(record.uid),
          .resource_version = std::to_string(record.version),
          .created = record.created,
          .status_label = std::string(ToString(record.status))};
}

}  // namespace belay::simulation
