#include <absl/strings/numbers.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/runtime/inventory_sync.h"
#include "agent/runtime/resources.h"
#include "agent/sources/sources.h"

namespace belay::sources {
namespace {

using runtime::kRecordSelector;

// Bounds the record bodies that one commit holds in memory.
constexpr std::size_t kBatchSize = 12;

// The revisions of `release` that differ from `live`, which is all of its records.
core::ReadScope Outdated(const Release& release, const std::vector<runtime::RecordVersion>& live) {
  core::ReadScope scope;
  for (const Revision& revision : release.revisions) {
    if (HasSecret(revision) && !release.tracking) scope.revisions.insert(revision.record.revision);
  }
  for (const runtime::RecordVersion& version : live) {
    if (core::HasRecord(release, {.uid = version.uid, .resource_version = version.resource_version})) {
      scope.revisions.erase(version.revision);
    } else {
      scope.revisions.insert(version.revision);
      scope.listed[version.revision] = version.resource_version;
    }
  }
  return scope;
}

void TellOutdated(runtime::Inventory& inventory, const std::vector<json>& secrets, const std::string& ns,
                  bool watched) {
  std::map<ReleaseKey, std::vector<runtime::RecordVersion>> live;
  for (const json& secret : secrets) {
    if (auto version = runtime::ToRecordVersion(secret)) live[version->release].push_back(*version);
  }
  for (const auto all = inventory.AllKnown(); const auto& release : *all) {
    if (ns.empty() || release->key.ns == ns) live[release->key];
  }
  for (const auto& [key, versions] : live) {
    core::ReadScope scope = Outdated(*inventory.Known(key), versions);
    if (!watched) scope.listed.clear();
    if (!scope.revisions.empty()) inventory.Post(key, core::input::SourceChanged{std::move(scope)});
  }
}

helm::Secret PutBack(helm::Secret secret) {
  secret.labels["owner"] = runtime::kHelmOwner;
  return secret;
}

class HelmRecordSource final : public runtime::Source {
 public:
  explicit HelmRecordSource(kube::Client client) : client_(std::move(client)) {}

  bool Has(const Release& release) const override { return !release.tracking; }

  absl::StatusOr<std::optional<core::SourceReading>> Read(const Release& release,
                                                          const core::ReadScope& scope) const override {
    const ReleaseKey& key = release.key;
    core::SourceReading reading;
    std::set<int> revisions = scope.revisions;
    if (revisions.empty()) {
      const kube::ListOptions options{.label_selector = fmt::format("{},name={}", kRecordSelector, key.name),
                                      .metadata_only = true};
      BELAY_ASSIGN_OR_RETURN(const auto secrets, kube::ListAll(client_, runtime::Secrets(key.ns), options));
      std::vector<runtime::RecordVersion> live;
      for (int newest = 0; const json& secret : secrets) {
        const auto version = runtime::ToRecordVersion(secret);
        if (!version) continue;
        live.push_back(*version);
        if (version->revision < newest) continue;
        newest = version->revision;
        std::int64_t modified = 0;
        const bool dated = absl::SimpleAtoi(kube::Label(secret, "modifiedAt"), &modified);
        reading.modified = dated ? std::optional(Time(Seconds(modified))) : std::nullopt;
      }
      revisions = Outdated(release, live).revisions;
      if (live.empty() && revisions.empty()) return std::nullopt;
    }
    reading.more = revisions.size() > kBatchSize;
    for (const int revision : revisions | std::views::take(kBatchSize)) {
      // The API server's cache answers three times as fast, but may be behind what an earlier read has found.
      const bool cached = release.revisions.empty() && scope.listed.contains(revision);
      const absl::StatusOr<std::string> text =
          client_.GetText(runtime::RecordTarget(key, revision),
                          {{"resourceVersion", cached ? scope.listed.at(revision) : ""}});
      if (!text.ok() && !absl::IsNotFound(text.status())) return text.status();
      BELAY_ASSIGN_OR_RETURN(const helm::Secret secret,
                             text.ok() ? helm::ParseSecret(*text) : helm::Secret());
      AddRecord(key, revision, secret, reading);
    }
    return reading;
  }

  absl::Status Scan(runtime::Inventory& inventory, const std::string& ns) override {
    const kube::ListOptions options{.label_selector = kRecordSelector, .metadata_only = true};
    BELAY_ASSIGN_OR_RETURN(const auto secrets, kube::ListAll(client_, runtime::Secrets(ns), options));
    TellOutdated(inventory, secrets, ns, false);
    return absl::OkStatus();
  }

  void Follow(runtime::Inventory& inventory, runtime::InventorySync& sync) override {
    // By name alone: a Secret that has just lost its labels is a record that has gone.
    const auto on_event = [&inventory](kube::Change, const json& secret) {
      const auto id = helm::ParseRecordName(Text(secret, "/metadata/name"));
      if (!id || !runtime::IsReleaseName(id->name)) return;
      inventory.Post({Text(secret, "/metadata/namespace"), id->name},
                     core::input::SourceChanged{{.revisions = {id->revision}}});
    };
    const auto on_list = [&inventory](const auto& secrets) { TellOutdated(inventory, secrets, "", true); };
    // etcd would send every record whole. A list that is behind does no harm, since whatever differs from the
    // journal is read again.
    const kube::ListOptions options{.label_selector = kRecordSelector,
                                    .metadata_only = true,
                                    .page_size = 1000,
                                    .from_cache = true,
                                    .slim = runtime::KeepRecordVersion};
    sync.Watch(runtime::Secrets(), options, {.on_list = on_list, .on_event = on_event});
  }

 private:
  const kube::Client client_;
};

}  // namespace

std::unique_ptr<runtime::Source> HelmRecords(kube::Client client) {
  return std::make_unique<HelmRecordSource>(std::move(client));
}

void AddRecord(const ReleaseKey& key, int revision, const helm::Secret& secret,
               core::SourceReading& reading) {
  core::Reading& read =
      std::get<std::vector<core::Reading>>(reading.found).emplace_back(core::Reading{revision});
  // Helm looks records up by these labels.
  std::map<std::string, std::string> labels = secret.labels;
  if (!runtime::IsRecordOwner(labels["owner"]) || labels["name"] != key.name) return;
  read.uid = secret.uid;
  read.resource_version = secret.resource_version;
  absl::StatusOr<Record> record = helm::DecodeRecord(secret);
  read.fault = Message(record.status());
  if (!record.ok()) return;
  read.record = *std::move(record);
  read.record->set_aside = labels["owner"] == runtime::kSetAsideOwner;
  std::string bytes = helm::Pack(read.record->set_aside ? PutBack(secret) : secret);
  read.body_id = Sha256Hex(bytes);
  reading.bodies.push_back({read.body_id, std::move(bytes)});
}

}  // namespace belay::sources
