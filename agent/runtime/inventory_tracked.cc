// The part of Inventory that reads releases from an engine that keeps no Helm records.
#include <fmt/format.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/history.h"
#include "agent/core/tracked.h"
#include "agent/kube/object.h"
#include "agent/runtime/inventory.h"
#include "agent/runtime/tracker.h"

namespace belay::runtime {
namespace {

bool IsHelms(const Release& release) { return !release.tracking && release.HasRecords(); }

// In the form of a Helm record, which is what everything that reads the journal understands.
journal::Body ToBody(const Record& record, const SyncCopy& copy) {
  const nlohmann::json payload = {
      {"name", record.release.name},
      {"namespace", record.release.ns},
      {"version", record.revision},
      {"info", {{"status", ToString(record.status)}, {"description", record.description}}},
      {"chart", {{"metadata", {{"name", record.chart}, {"version", record.chart_version}}}}},
      {"config", copy.source},
      {"manifest", copy.manifest}};
  std::string bytes = helm::Pack({.ns = record.release.ns,
                                  .name = helm::RecordName(record.release.name, record.revision),
                                  .type = std::string(helm::kSecretType),
                                  .payload = kube::DumpJson(payload)});
  return {Sha256Hex(bytes), std::move(bytes)};
}

}  // namespace

absl::Status Inventory::RefreshTracked(const ReleaseKey& key, kube::DiscoveryCache& discovery,
                                       bool with_sync) {
  const Tracker* tracker = engines_.tracker();
  if (tracker == nullptr || !IsReleaseName(key.name) || !IsReleaseName(key.ns)) return absl::OkStatus();
  // Keeps an older answer from being folded in after a newer one. The edit lock would make the webhook wait.
  const std::scoped_lock reading(
      tracked_locks_.at(std::hash<std::string>{}(ToString(key)) % tracked_locks_.size()));
  const std::shared_ptr<const Release> known = releases_.Get(key);
  if (IsHelms(*known)) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(std::optional<Tracker::Reading> read, tracker->Read(*known, discovery, with_sync));
  if (!read && !known->tracking) return absl::OkStatus();
  if (read && !known->HasRecords()) BELAY_RETURN_IF_ERROR(Refresh(key));

  return releases_.Observe(key, [&](Release& release, journal::Change& change) {
    if (IsHelms(release)) return absl::OkStatus();
    std::optional<Observation> seen;
    std::string body_id;
    if (read) seen = std::move(read->observation);
    if (read && read->copy) {
      seen->synced->revision = release.revisions.empty() ? 1 : release.revisions.back().record.revision + 1;
      body_id = change.bodies.emplace_back(ToBody(*seen->synced, *read->copy)).id;
    }
    for (Event& event : core::FoldTracked(release, std::move(seen), body_id, Now()))
      change.events.push_back(std::move(event));
    Classify(release, change);
    core::Trim(release, kept_revisions_);
    return absl::OkStatus();
  });
}

}  // namespace belay::runtime
