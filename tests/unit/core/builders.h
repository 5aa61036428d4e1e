// Builds a release the way the agent does: by showing it Helm's writes, one after another.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "agent/core/admit.h"
#include "agent/core/claim_holders.h"
#include "agent/core/classify.h"
#include "agent/core/history.h"
#include "agent/model/snapshot.h"

namespace belay::core {

using std::chrono_literals::operator""h;
using std::chrono_literals::operator""min;
using std::chrono_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using enum HelmStatus;

inline const ReleaseKey kShop{"prod", "shop"};
inline const ObjectRef kWeb{"apps", "Deployment", "prod", "web"};
inline const ObjectRef kClaim{"", "PersistentVolumeClaim", "prod", "db"};
inline const ObjectRef kCrd{"apiextensions.k8s.io", "CustomResourceDefinition", "", "orders.shop.test"};
inline const ObjectRef kWipeJob{"batch", "Job", "prod", "wipe"};
inline const ObjectRef kProd{"", "Namespace", "", "prod"};

inline Hook HookOn(const ObjectRef& ref, std::vector<std::string> events, std::string phase = "") {
  return {.object = {.ref = ref, .version = "v1"}, .events = std::move(events), .phase = std::move(phase)};
}

inline Contents Chart(const std::vector<ObjectRef>& objects, std::vector<Hook> hooks = {}) {
  Contents contents{.hooks = std::move(hooks)};
  for (const ObjectRef& ref : objects) contents.objects.push_back({.ref = ref, .version = "v1"});
  return contents;
}

inline std::string TextOf(const Verdict& verdict) { return verdict.denial ? ToString(*verdict.denial) : ""; }

// The release prod/shop. Every write takes a second.
struct Story {
  // The record that Helm would create next.
  Record Next(HelmStatus status, Contents contents) const {
    const Revision* newest = release.Newest();
    const std::string stamp = std::to_string(now.time_since_epoch().count());
    return {.release = kShop,
            .revision = newest == nullptr ? 1 : newest->record.revision + 1,
            .install = newest == nullptr ? stamp : newest->record.install,
            .status = status,
            .chart = "shop-chart",
            .deployed_at = now,
            .contents = std::move(contents),
            .digest = stamp,
            .uid = "secret-" + stamp,
            .created = now};
  }

  std::vector<Event> See(std::vector<Reading> readings) {
    std::vector<Event> events = Observe(release, std::move(readings), now);
    Classify(release, settings, live, desired, now);
    Trim(release, 10);
    now += 1s;
    return events;
  }

  std::vector<Event> Write(const Record& record) {
    return See(
        {{.revision = record.revision, .record = record, .body_id = "body-" + std::to_string(++writes)}});
  }

  int Begin(HelmStatus status, Contents contents) {
    const Record record = Next(status, std::move(contents));
    Write(record);
    return record.revision;
  }

  Record With(int revision, HelmStatus status) const {
    Record record = release.Find(revision)->record;
    record.status = status;
    return record;
  }

  void Set(int revision, HelmStatus status) { Write(With(revision, status)); }
  void Erase(int revision) { See({{.revision = revision}}); }
  void Corrupt(int revision) { See({{.revision = revision, .fault = "not gzip"}}); }

  // An install or upgrade that succeeds.
  void Deploy(Contents contents) {
    const int old = release.Deployed() == nullptr ? 0 : release.Deployed()->record.revision;
    const int number =
        Begin(release.Newest() == nullptr ? kPendingInstall : kPendingUpgrade, std::move(contents));
    if (old != 0) Set(old, kSuperseded);
    Set(number, kDeployed);
  }

  void Fail(Contents contents) {
    Set(Begin(release.Newest() == nullptr ? kPendingInstall : kPendingUpgrade, std::move(contents)), kFailed);
  }

  Permit& Grant(std::vector<PermitObject> objects = {}) {
    permits.push_back({.name = "ok",
                       .release = kShop,
                       .objects = std::move(objects),
                       .created = now,
                       .expires = now + 10min});
    return permits.back();
  }

  Removal& BeginRemoval(bool covers_data) {
    return release.removal.emplace(Removal{.install = CurrentInstall(release),
                                           .authority = {Authority::Kind::kPermit, "ok"},
                                           .began = now,
                                           .covers_data = covers_data});
  }

  ReleaseSnapshot snapshot() const {
    return {std::make_shared<Release>(release), settings, permits, desired, now};
  }

  // An object that the first install made.
  static LiveObject Marked(const ObjectRef& ref) {
    return {.ref = ref, .uid = "uid-" + ref.name, .created = kStart, .mark = kShop};
  }

  static LiveObject Unmarked(const ObjectRef& ref, std::vector<std::string> hook_events = {}) {
    return {.ref = ref, .uid = "uid-" + ref.name, .created = kStart, .hook_events = std::move(hook_events)};
  }

  // Shows the ledger the namespace prod, with `claims` and `stateful_sets`.
  void SeeCluster(const Owners& owners = {}) {
    NamespaceData data{.uid = "prod-1"};
    for (const auto& [name, claim] : claims) data.claims[name] = std::make_shared<const Claim>(claim);
    TraceClaims(kShop.ns, stateful_sets, owners, data);
    live.scope = "";
    live.namespaces[kShop.ns] = std::make_shared<const NamespaceData>(std::move(data));
    See({});
  }

  // Gives `owner`, which the release has marked, a claim.
  void SeeClaimOwnedBy(const ObjectRef& owner) {
    claims["owned"] = {.uid = "uid-owned", .owners = {{owner, Marked(owner).uid}}};
    SeeCluster({{Marked(owner).uid, Marked(owner)}});
  }

  static constexpr Time kStart{1'700'000'000s};
  Release release{.key = kShop};
  Settings settings;
  std::map<std::string, Claim> claims;
  std::map<std::string, StatefulSet> stateful_sets;
  LiveData live;
  Desired desired;
  std::vector<Permit> permits;
  Time now = kStart;
  int writes = 0;
};

}  // namespace belay::core
