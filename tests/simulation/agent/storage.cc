#include "tests/simulation/agent/storage.h"

#include <absl/strings/str_cat.h>

#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

void MergeEntries(std::map<std::string, std::string>& entries, const nlohmann::json& patch) {
  for (const auto& entry : patch.items()) {
    if (entry.value().is_null()) {
      entries.erase(entry.key());
    } else {
      entries[entry.key()] = entry.value();
    }
  }
}

void MergeInto(PersistentVolume& volume, const nlohmann::json& patch) {
  MergeEntries(volume.labels, At(patch, "/metadata/labels"));
  MergeEntries(volume.annotations, At(patch, "/metadata/annotations"));
  const nlohmann::json& spec = At(patch, "/spec");
  if (spec.contains("persistentVolumeReclaimPolicy")) volume.policy = spec["persistentVolumeReclaimPolicy"];
  if (!spec.contains("claimRef")) return;
  const std::string uid = Text(spec, "/claimRef/uid");
  volume.claim = PartNamed({.name = Text(spec, "/claimRef/name")});
  volume.claim_uid = uid.empty() ? 0 : std::stoi(uid);
}

}  // namespace

bool Hold::Selects(const std::map<std::string, std::string>& labels) const {
  if (!selector || !bound) return false;
  const auto label = labels.find(selector->key);
  const bool listed = label != labels.end() && std::ranges::count(selector->values, label->second) > 0;
  return listed != selector->excludes;
}

bool Storage::HasClaim(const PersistentVolume& volume) const {
  return volume.claim_uid != 0 && world_.cluster.objects.at(volume.claim).uid == volume.claim_uid;
}

void Storage::SetHold(Hold hold) {
  hold_ = std::move(hold);
  for (const auto& [name, volume] : volumes_) Poke(name);
}

void Storage::Stall(Clock::duration length) {
  world_.Say("the controller manager stalls for {} s", std::chrono::floor<Seconds>(length).count());
  stalled_until_ = Clock::now() + length;
}

void Storage::ClaimAdded(Part claim) {
  const int uid = world_.cluster.objects.at(claim).uid;
  world_.scheduler.Post([=, this] { Provision(claim, uid); }, world_.Between(5, 200));
}

PersistentVolume& Storage::Add(const std::string& name, int disk) {
  return volumes_[name] = {.name = name, .uid = world_.cluster.NextId(), .created = Now(), .disk = disk};
}

void Storage::Provision(Part claim, int uid) {
  const Object& object = world_.cluster.objects.at(claim);
  if (object.uid != uid) return;
  if (!object.volume.empty()) return Poke(object.volume);
  ++disks_;
  PersistentVolume& volume = Add(absl::StrCat("pv-", disks_), disks_);
  volume.claim = claim;
  volume.claim_uid = uid;
  Bind(volume);
}

void Storage::DeleteClaim(Part claim) {
  Object& object = world_.cluster.objects.at(claim);
  if (!object.exists() || object.terminating) return;
  if (world_.options.scripted || !world_.random.OneIn(3)) return RemoveClaim(claim, object.uid);
  for (const auto& [name, volume] : volumes_) {
    if (volume.claim_uid == object.uid) world_.trash_referee.ClaimGoing(volume);
  }
  world_.Say("{} waits for its Pod", RefOf(claim).name);
  object.terminating = true;
  world_.store.Publish(claim);
  world_.scheduler.Post([this, claim, uid = object.uid] { RemoveClaim(claim, uid); },
                        world_.Between(10, 3000));
}

void Storage::RemoveClaim(Part claim, int uid) {
  world_.cluster.objects.at(claim) = {};
  world_.store.Publish(claim);
  for (const auto& [name, volume] : volumes_) {
    if (volume.claim_uid != uid) continue;
    world_.Say("{} loses {}", name, RefOf(claim).name);
    world_.trash_referee.ClaimLost(volume);
    Poke(name);
  }
}

void Storage::Edit(const std::string& name, absl::FunctionRef<void(PersistentVolume&)> edit) {
  edit(volumes_.at(name));
  Publish(volumes_.at(name));
}

absl::StatusOr<std::string> Storage::Patch(const std::string& name, const nlohmann::json& patch) {
  if (!volumes_.contains(name)) return absl::NotFoundError("not found");
  PersistentVolume& volume = volumes_.at(name);
  const std::string version = Text(patch, "/metadata/resourceVersion");
  if (!version.empty() && std::stoi(version) != volume.version) {
    world_.Count(Seen::kVolumePatchConflicted);
    return absl::AbortedError("the object has been modified");
  }
  const PersistentVolume before = volume;
  MergeInto(volume, patch);
  volume.doomed |= volume.terminating && volume.retained() && !before.retained();
  const std::string_view time = volume.Annotation("belay.dev/keep-for");
  world_.Say("belay: {} is {}{}{}, with {}", name, volume.label().empty() ? "unmarked" : volume.label(),
             time.empty() || volume.label() == "freed" ? "" : " for ", volume.label() == "freed" ? "" : time,
             volume.policy);
  world_.trash_referee.Patched(before, volume);
  return Publish(volume);
}

absl::StatusOr<std::string> Storage::Create(const nlohmann::json& object) {
  const std::string name = Text(object, "/metadata/name");
  if (volumes_.contains(name)) return absl::AlreadyExistsError("it already exists");
  PersistentVolume& volume = Add(name, std::stoi(Text(object, "/spec/csi/volumeHandle")));
  MergeInto(volume, object);
  world_.Say("belay: create {} for disk {}, with {}", name, volume.disk, volume.policy);
  world_.trash_referee.Remade(volume);
  return Publish(volume);
}

std::string Storage::Publish(PersistentVolume& volume) {
  volume.version = world_.cluster.NextId();
  Document document = DocumentOf(volume);
  std::string text;
  Append(document, true, text);
  world_.store.Put(Kind::kVolume, std::move(document));
  Poke(volume.name);
  return text;
}

// The real controller also retries a held volume, which gives the same answer until it or the hold changes.
void Storage::Poke(const std::string& name) {
  const auto sync = [this, name] {
    if (volumes_.contains(name) && !world_.over) Sync(volumes_.at(name));
  };
  world_.scheduler.Post(sync,
                        std::max<Clock::duration>(world_.Between(2, 400), stalled_until_ - Clock::now()));
}

void Storage::Sync(PersistentVolume& volume) {
  const auto move_to = [&](std::string_view phase) {
    if (std::exchange(volume.phase, phase) != phase) Publish(volume);
  };
  if (HasClaim(volume)) return Bind(volume);
  if (volume.claim_uid == 0) {
    if (volume.terminating) return Remove(volume, volume.doomed);
    const bool wanted =
        volume.claim != kPartCount && world_.cluster.objects.at(volume.claim).volume == volume.name;
    return wanted ? Bind(volume) : move_to("Available");
  }
  if (volume.phase != "Released") {
    if (volume.retained() || !hold_.Selects(volume.labels)) return move_to("Released");
    world_.trash_referee.Held(volume);
  } else if (!volume.retained() || volume.terminating) {
    Remove(volume, !volume.retained() || volume.doomed);
  }
}

void Storage::Bind(PersistentVolume& volume) {
  Object& claim = world_.cluster.objects.at(volume.claim);
  if (claim.bound) return;
  claim.volume = volume.name;
  claim.bound = true;
  volume.claim_uid = claim.uid;
  volume.phase = "Bound";
  world_.Say("{} is bound to {}", volume.name, RefOf(volume.claim).name);
  world_.trash_referee.Bound(volume);
  Publish(volume);
  world_.store.Publish(volume.claim);
}

void Storage::Remove(const PersistentVolume& volume, bool erases) {
  const std::string name = volume.name;
  world_.Say("{} goes, and its disk {}", name, erases ? "is erased" : "stays");
  if (erases) world_.trash_referee.Erased(volume);
  world_.store.Remove(Kind::kVolume, name);
  volumes_.erase(name);
}

}  // namespace belay::simulation
