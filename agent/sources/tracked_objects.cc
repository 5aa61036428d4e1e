#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/helm/record.h"
#include "agent/runtime/inventory_sync.h"
#include "agent/runtime/resources.h"
#include "agent/sources/sources.h"

namespace belay::sources {
namespace {

// In the form of a Helm record, which is what everything that reads the journal understands.
Body ToBody(const Record& record, const runtime::SyncCopy& copy) {
  const json payload = {
      {"name", record.release.name},
      {"namespace", record.release.ns},
      {"version", record.revision},
      {"info", {{"status", ToString(record.status)}, {"description", record.description}}},
      {"chart", {{"metadata", {{"name", record.chart}, {"version", record.chart_version}}}}},
      {"config", copy.source},
      {"manifest", copy.manifest}};
  std::string bytes = helm::Pack({.ns = record.release.ns,
                                  .name = helm::RecordName(record.release.name, record.revision),
                                  .type = helm::kSecretType,
                                  .payload = DumpJson(payload)});
  return {Sha256Hex(bytes), std::move(bytes)};
}

class TrackedObjectSource final : public runtime::Source {
 public:
  TrackedObjectSource(const runtime::Tracker& tracker, kube::DiscoveryCache& discovery)
      : tracker_(tracker), discovery_(discovery) {}

  bool Has(const Release& release) const override { return tracker_.Tracks(release); }
  const runtime::Tracker* tracker() const override { return &tracker_; }

  absl::StatusOr<std::optional<core::SourceReading>> Read(const Release& release,
                                                          const core::ReadScope& scope) const override {
    // An engine that is down is not waited for on the chance that it has the name: its return brings a look.
    if (!scope.revisions.empty() || (unreadable_ && !Has(release))) return std::nullopt;
    BELAY_ASSIGN_OR_RETURN(auto read, tracker_.Read(release, discovery_, scope.with_copies));
    if (!read && !(Has(release) && release.HasRecords())) return std::nullopt;
    std::vector<Body> bodies;
    if (read && read->copy) {
      Record& synced = *read->observation.synced;
      synced.revision = release.revisions.empty() ? 1 : release.revisions.back().record.revision + 1;
      bodies.push_back(ToBody(synced, *read->copy));
    }
    return core::SourceReading{read ? std::optional(std::move(read->observation)) : std::nullopt,
                               std::move(bodies)};
  }

  absl::Status Scan(runtime::Inventory& inventory, const std::string& ns) override {
    // An engine that cannot be read shows in its health.
    for (const auto& [key, version] : Versions(inventory).value_or(VersionMap())) {
      if (ns.empty() || key.ns == ns) inventory.Post(key, core::input::SourceChanged{{.with_copies = false}});
    }
    return absl::OkStatus();
  }

  void Follow(runtime::Inventory& inventory, runtime::InventorySync& sync) override {
    sync.OnEngineChange([this, &inventory, told = VersionMap()]() mutable {
      absl::StatusOr<VersionMap> versions = Versions(inventory);
      unreadable_ = !versions.ok();
      if (!versions.ok()) return;
      for (const auto& [key, version] : *versions) {
        if (!told.contains(key) || told[key] != version) inventory.Post(key, core::input::SourceChanged{});
      }
      told = *std::move(versions);
    });
  }

 private:
  using VersionMap = std::map<ReleaseKey, std::string>;

  absl::StatusOr<VersionMap> Versions(const runtime::Inventory& inventory) const {
    BELAY_ASSIGN_OR_RETURN(VersionMap versions, tracker_.Versions());
    std::erase_if(versions, [](const auto& each) {
      return !runtime::IsReleaseName(each.first.ns) || !runtime::IsReleaseName(each.first.name);
    });
    // A journaled release that the engine no longer lists has changed too.
    for (const auto all = inventory.AllKnown(); const auto& release : *all) {
      if (Has(*release) && release->HasRecords()) versions.emplace(release->key, "");
    }
    return versions;
  }

  const runtime::Tracker& tracker_;
  kube::DiscoveryCache& discovery_;
  std::atomic<bool> unreadable_ = false;
};

}  // namespace

std::unique_ptr<runtime::Source> TrackedObjects(const runtime::Tracker& tracker,
                                                kube::DiscoveryCache& discovery) {
  return std::make_unique<TrackedObjectSource>(tracker, discovery);
}

}  // namespace belay::sources
