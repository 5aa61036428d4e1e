#include "tests/simulation/agent/environment.h"

#include "agent/base/status.h"
#include "agent/journal/release_codec.h"
#include "tests/simulation/agent/encoding.h"

namespace belay::simulation {
namespace {

class FakeEnvironment final : public runtime::Environment {
 public:
  FakeEnvironment(const Link& link, Disk& disk) : link_(link), cluster_(link.world.cluster), disk_(disk) {}

  absl::StatusOr<std::vector<Policy>> ListPolicies() override {
    return List(Kind::kPolicy, cluster_.policies);
  }
  absl::StatusOr<std::vector<Permit>> ListPermits(const std::string& /*ns*/) override {
    return List(Kind::kPermit, cluster_.permits);
  }

  absl::Status UpdatePermit(const core::effect::UpdatePermit& update) override {
    return link_.Write(Kind::kPermit, [&] {
      Permit* stored = FindBy(cluster_.permits, &Permit::uid, update.permit.uid);
      if (stored == nullptr) return absl::AbortedError("it has been created again");
      Permit& permit = *stored;
      permit.install = update.bound_to.value_or(permit.install);
      permit.journaled |= update.bound_to.has_value();
      permit.used |= update.used.has_value();
      permit.spent |= update.spent;
      permit.shown = update.state.value_or(permit.shown);
      if (update.state) permit.shown_expiry = update.permit.expires;
      link_.world.store.PublishPermit(permit);
      return absl::OkStatus();
    });
  }

  core::ObjectReading ReadObject(const ObjectRef& ref, std::optional<Milliseconds> deadline) override {
    return link_.Read(Kind::kOther, deadline.value_or(Link::kUsualTimeout), [&]() -> core::ObjectReading {
      const Part part = PartNamed(ref);
      if (part == kPartCount) return ReadVolume(ref);
      if (!cluster_.objects.at(part).exists()) return std::nullopt;
      core::ObjectRequest read{.object = cluster_.Read(part)};
      if (deadline && part == kCrd) read.instances = cluster_.objects[kOrder].exists() ? 1 : 0;
      return read;
    });
  }

  // Through the journal's own format, so that what it does not store is lost.
  absl::StatusOr<std::vector<Release>> LoadReleases() override {
    std::vector<Release> releases;
    for (const auto& [key, release] : disk_.releases) {
      BELAY_ASSIGN_OR_RETURN(releases.emplace_back(),
                             journal::DecodeRelease(nlohmann::json::parse(journal::Encode(*release))));
    }
    return releases;
  }

  absl::StatusOr<std::string> ReadBody(const ReleaseKey& /*key*/, const std::string& id) override {
    const auto body = disk_.bodies.find(id);
    if (body == disk_.bodies.end()) return absl::NotFoundError("the journal has no such copy");
    return body->second.empty() ? helm::Pack(Encode(cluster_.written.at(std::stoi(id)))) : body->second;
  }

  absl::Status Commit(const core::Unsaved& change) override {
    return link_.Commit([&] {
      if (!change.release) return;
      disk_.releases[change.release->key] = change.release;
      if (change.release->key != kKey) return;
      for (const Event& event : change.events) {
        if (event.kind == event_kind::kLevel && event.what.starts_with("Protected"))
          link_.world.referee.LevelFell(event.time);
      }
      for (const Body& body : change.bodies) disk_.bodies.emplace(body.id, body.bytes);
      const auto needed = BodyIds(*change.release);
      std::erase_if(disk_.bodies, [&](const auto& body) { return !needed.contains(body.first); });
    });
  }

  absl::Status Forget(const ReleaseKey& key) override {
    return link_.Commit([&] { disk_.releases.erase(key); });
  }

 private:
  core::ObjectReading ReadVolume(const ObjectRef& ref) const {
    const PersistentVolume* volume = FindOrNull(link_.world.storage.volumes(), ref.name);
    if (volume == nullptr) return std::nullopt;
    LiveObject live{.ref = ref,
                    .uid = std::to_string(volume->uid),
                    .created = volume->created,
                    .terminating = volume->terminating,
                    .keep = volume->Annotation("helm.sh/resource-policy") == "keep"};
    if (volume->claim_uid != 0) live.claim = {RefOf(volume->claim), std::to_string(volume->claim_uid)};
    return core::ObjectRequest{.object = std::move(live)};
  }

  template <typename Items>
  absl::StatusOr<Items> List(Kind kind, const Items& items) const {
    return link_.Read(kind, Link::kUsualTimeout, [&] { return absl::StatusOr<Items>(items); });
  }

  const Link& link_;
  Cluster& cluster_;
  Disk& disk_;
};

class FakeJournal final : public journal::Journal {
 public:
  FakeJournal(const Link& link, Disk& disk, std::function<void(const std::string&)> on_put)
      : link_(link), operations_(disk.operations), on_put_(std::move(on_put)) {}

  absl::Status PutOperation(std::string_view id, const ReleaseKey& key, std::string_view bytes) override {
    if (!link_.crashed) on_put_(std::string(id));
    return link_.Commit([&] {
      const auto known = std::ranges::find(operations_, id, &journal::Operation::id);
      (known == operations_.end() ? operations_.emplace_back() : *known) = {std::string(id), key,
                                                                            std::string(bytes)};
    });
  }
  absl::StatusOr<std::vector<journal::Operation>> LoadOperations() override { return operations_; }
  absl::Status DeleteOperation(std::string_view id) override {
    return link_.Commit([&] { std::erase_if(operations_, [&](const auto& each) { return each.id == id; }); });
  }

 private:
  const Link& link_;
  std::vector<journal::Operation>& operations_;
  const std::function<void(const std::string&)> on_put_;
};

class QuickRecords final : public runtime::Source {
 public:
  QuickRecords(const Link& link, std::unique_ptr<Source> records)
      : link_(link), records_(std::move(records)) {}

  bool Has(const Release& release) const override { return records_->Has(release); }
  absl::Status Scan(runtime::Inventory& inventory, const std::string& ns) override {
    return records_->Scan(inventory, ns);
  }
  void Follow(runtime::Inventory& inventory, runtime::InventorySync& sync) override {
    records_->Follow(inventory, sync);
  }

  // All at one moment, where the agent's own source lists and then gets.
  absl::StatusOr<std::optional<core::SourceReading>> Read(const Release& release,
                                                          const core::ReadScope& scope) const override {
    return link_.Read(Kind::kRecord, Link::kUsualTimeout, [&] { return ReadNow(release, scope.revisions); });
  }

 private:
  absl::StatusOr<std::optional<core::SourceReading>> ReadNow(const Release& release,
                                                             std::set<int> revisions) const {
    if (release.key != kKey) return std::nullopt;
    const Cluster& cluster = link_.world.cluster;
    core::SourceReading reading;
    if (revisions.empty()) {
      for (const Revision& known : release.revisions) {
        if (HasSecret(known) && !release.tracking && cluster.Find(known.record.revision) == nullptr)
          revisions.insert(known.record.revision);
      }
      for (const auto& [revision, record] : cluster.records) {
        const LiveObject version{.uid = std::to_string(record.uid),
                                 .resource_version = std::to_string(record.version)};
        if (!core::HasRecord(release, version)) revisions.insert(revision);
        reading.modified = record.modified;
      }
      if (cluster.records.empty() && revisions.empty()) return std::nullopt;
    }
    for (const int revision : revisions) {
      const Secret* record = cluster.Find(revision);
      AddQuickly(record == nullptr ? Secret{.revision = revision} : *record, reading);
    }
    return reading;
  }

  const Link& link_;
  const std::unique_ptr<Source> records_;
};

}  // namespace

std::unique_ptr<runtime::Environment> MakeEnvironment(const Link& link, Disk& disk) {
  return std::make_unique<FakeEnvironment>(link, disk);
}

std::unique_ptr<journal::Journal> MakeJournal(const Link& link, Disk& disk,
                                              std::function<void(const std::string&)> on_put) {
  return std::make_unique<FakeJournal>(link, disk, std::move(on_put));
}

std::unique_ptr<runtime::Source> WithQuickReads(const Link& link, std::unique_ptr<runtime::Source> records) {
  return std::make_unique<QuickRecords>(link, std::move(records));
}

// A body is named for the record's version, and is encoded only if it is read.
void AddQuickly(const Secret& record, core::SourceReading& reading) {
  core::Reading& read =
      std::get<std::vector<core::Reading>>(reading.found).emplace_back(core::Reading{record.revision});
  if (record.uid == 0) return;
  read.uid = std::to_string(record.uid);
  read.resource_version = std::to_string(record.version);
  if (record.corrupt) {
    read.fault = "the record is damaged";
    return;
  }
  read.record = Decode(record);
  read.body_id = read.resource_version;
  reading.bodies.push_back({read.body_id});
}

}  // namespace belay::simulation
