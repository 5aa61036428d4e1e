// The part of Inventory that reads Helm's records.
#include <spdlog/spdlog.h>

#include <algorithm>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/history.h"
#include "agent/helm/record.h"
#include "agent/kube/list.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {
namespace {

using core::HasSecret;

// Bounds the record bodies that one commit holds in memory.
constexpr std::size_t kBatchSize = 12;

// A name belongs to one release at a time, and a tracked one has no records to read.
bool HoldsName(const Release& release) { return release.tracking && release.tracking->present; }

bool IsKnown(const Release& release, const RecordVersion& version) {
  return std::ranges::any_of(release.revisions, [&](const Revision& revision) {
    return HasSecret(revision) && revision.record.uid == version.uid &&
           revision.record.resource_version == version.resource_version;
  });
}

// Whether Helm would find the Secret: it looks records up by these labels.
bool IsLabelled(const helm::Secret& secret, const ReleaseKey& key) {
  const auto has = [&](const char* label, const std::string& value) {
    const auto found = secret.labels.find(label);
    return found != secret.labels.end() && found->second == value;
  };
  return has("owner", "helm") && has("name", key.name);
}

absl::StatusOr<core::Reading> Read(const kube::Client& client, const ReleaseKey& key, int revision,
                                   const std::string& not_older_than, std::vector<journal::Body>& bodies) {
  core::Reading reading{.revision = revision};
  const absl::StatusOr<std::string> text =
      client.GetText(RecordTarget(key, revision), {{"resourceVersion", not_older_than}});
  if (absl::IsNotFound(text.status())) return reading;
  BELAY_RETURN_IF_ERROR(text.status());
  BELAY_ASSIGN_OR_RETURN(const helm::Secret secret, helm::ParseSecret(*text));
  if (!IsLabelled(secret, key)) return reading;

  reading.uid = secret.uid;
  reading.resource_version = secret.resource_version;
  absl::StatusOr<belay::Record> record = helm::DecodeRecord(secret);
  if (!record.ok()) {
    reading.fault = Message(record.status());
    return reading;
  }
  reading.record = *std::move(record);
  std::string bytes = helm::Pack(secret);
  reading.body_id = Sha256Hex(bytes);
  bodies.push_back({reading.body_id, std::move(bytes)});
  return reading;
}

void Log(const Event& event) {
  const auto level = event.kind == event_kind::kRecordCorrupt ? spdlog::level::warn : spdlog::level::debug;
  spdlog::log(level, "{} revision {}: {}{}", ToString(event.release), event.revision, event.what,
              event.why.empty() ? "" : ": " + event.why);
}

}  // namespace

absl::Status Inventory::Refresh(const ReleaseKey& key) {
  if (!IsReleaseName(key.name) || !IsReleaseName(key.ns)) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(rule_reads_.Run(key.ns, [&] { return RefreshRules(key.ns); }));
  return record_reads_.Run(key, [&]() -> absl::Status {
    if (HoldsName(*releases_.Get(key))) return absl::OkStatus();
    const kube::ListOptions options{.label_selector = fmt::format("{},name={}", kHelmOwnerSelector, key.name),
                                    .metadata_only = true};
    BELAY_ASSIGN_OR_RETURN(const auto live, kube::ListAll(client_, Secrets(key.ns), options));
    return Fetch(key, Outdated(live, key.ns)[key]);
  });
}

absl::Status Inventory::RefreshNamespace(const std::string& ns) {
  BELAY_RETURN_IF_ERROR(RefreshRules(ns));
  engines_.Load();
  const kube::ListOptions options{.label_selector = std::string(kHelmOwnerSelector), .metadata_only = true};
  BELAY_ASSIGN_OR_RETURN(const auto live, kube::ListAll(client_, Secrets(ns), options));
  for (const auto& [key, revisions] : Outdated(live, ns)) BELAY_RETURN_IF_ERROR(Fetch(key, revisions));
  return absl::OkStatus();
}

// Someone who may read a namespace's records need not be allowed to read belay's rules.
absl::Status Inventory::RefreshRules(const std::string& ns) {
  for (const absl::Status& status : {RefreshPolicies(), RefreshPermits(ns)}) {
    if (!status.ok() && !absl::IsPermissionDenied(status)) return status;
  }
  return absl::OkStatus();
}

absl::Status Inventory::CatchUp(const RecordVersion& version) {
  if (IsKnown(*releases_.Get(version.release), version)) return absl::OkStatus();
  return Fetch(version.release, {version.revision});
}

std::map<ReleaseKey, std::set<int>> Inventory::Outdated(const std::vector<nlohmann::json>& live,
                                                        const std::string& ns) const {
  std::map<ReleaseKey, std::set<int>> outdated;
  std::set<std::pair<ReleaseKey, int>> existing;
  for (const nlohmann::json& secret : live) {
    const std::optional<RecordVersion> version = ToRecordVersion(secret);
    if (!version) continue;
    existing.emplace(version->release, version->revision);
    if (!IsKnown(*releases_.Get(version->release), *version))
      outdated[version->release].insert(version->revision);
  }
  for (const auto& release : releases_.All()) {
    if (!ns.empty() && release->key.ns != ns) continue;
    for (const Revision& revision : release->revisions) {
      if (HasSecret(revision) && !existing.contains({release->key, revision.record.revision})) {
        outdated[release->key].insert(revision.record.revision);
      }
    }
  }
  return outdated;
}

absl::Status Inventory::Fetch(const ReleaseKey& key, const std::set<int>& revisions,
                              const ListedVersions& listed) {
  std::vector<int> batch;
  for (const int revision : revisions) {
    batch.push_back(revision);
    if (batch.size() == kBatchSize || revision == *revisions.rbegin()) {
      BELAY_RETURN_IF_ERROR(FetchBatch(key, std::exchange(batch, {}), listed));
    }
  }
  // Deleting newer records can bring back to the front a revision whose object list was trimmed.
  const std::shared_ptr<const Release> release = releases_.Get(key);
  for (const Revision* current : {release->Newest(), release->Deployed()}) {
    if (!revisions.empty() && current != nullptr && current->record.contents == Contents{} &&
        !revisions.contains(current->record.revision)) {
      BELAY_RETURN_IF_ERROR(FetchBatch(key, {current->record.revision}, {}));
    }
  }
  return absl::OkStatus();
}

// Reading under the release's edit lock keeps an older answer from being folded in after a newer one.
absl::Status Inventory::FetchBatch(const ReleaseKey& key, const std::vector<int>& revisions,
                                   const ListedVersions& listed) {
  return releases_.Observe(key, [&](Release& release, journal::Change& change) -> absl::Status {
    if (HoldsName(release)) return absl::OkStatus();
    std::vector<core::Reading> readings;
    for (const int revision : revisions) {
      // The API server's cache answers three times as fast, but may be behind what an earlier read has found.
      const std::string not_older_than =
          release.revisions.empty() && listed.contains(revision) ? listed.at(revision) : "";
      BELAY_ASSIGN_OR_RETURN(readings.emplace_back(),
                             Read(client_, key, revision, not_older_than, change.bodies));
    }
    if (!change.bodies.empty()) release.tracking.reset();
    for (Event& event : core::Observe(release, std::move(readings), Now())) {
      Log(event);
      change.events.push_back(std::move(event));
    }
    Classify(release, change);
    core::Trim(release, kept_revisions_);
    return absl::OkStatus();
  });
}

}  // namespace belay::runtime
