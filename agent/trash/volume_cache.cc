#include "agent/trash/volume_cache.h"

#include <absl/strings/numbers.h>
#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/volumes.h"
#include "agent/model/containers.h"
#include "agent/runtime/resources.h"
#include "agent/trash/volume_marks.h"

namespace belay::trash {
namespace {

std::uint64_t VersionNumber(const Volume& volume) {
  std::uint64_t number = 0;
  return absl::SimpleAtoi(volume.resource_version, &number) ? number : 0;
}

// As text, which takes far less room while a list is gathered.
void KeepVolumeFields(json& object) {
  object["metadata"].erase("managedFields");
  object = DumpJson(object);
}

}  // namespace

kube::Watcher VolumeCache::Watch(const kube::Client& client, const std::function<void()>& on_change) {
  kube::WatchHandlers handlers;
  handlers.on_list = [this, on_change](const std::vector<json>& texts) {
    Replace(texts);
    on_change();
  };
  handlers.on_event = [this, on_change](kube::Change change, const json& object) {
    if (change == kube::Change::kDeleted) {
      Remove(ToVolume(object));
    } else {
      Put(ToVolume(object), /*may_be_new=*/true);
    }
    on_change();
  };
  handlers.on_error = [this](const absl::Status& status) {
    if (!failing_.exchange(true)) spdlog::warn("trash: cannot watch volumes: {}", Message(status));
  };
  handlers.on_recovered = [this] { failing_ = false; };
  return {client, runtime::Volumes(), {.slim = KeepVolumeFields}, std::move(handlers)};
}

std::shared_ptr<const Volume> VolumeCache::Find(const std::string& name) const {
  const MutexLock lock(mutex_);
  return volumes_.contains(name) ? volumes_.at(name) : nullptr;
}

VolumeList VolumeCache::All() const {
  const MutexLock lock(mutex_);
  return Transformed(volumes_, [](const auto& entry) { return entry.second; });
}

std::string VolumeCache::SharerOf(const Volume& volume) const {
  const MutexLock lock(mutex_);
  std::string first;
  for (auto each = by_disk_.lower_bound({volume.disk, nullptr});
       each != by_disk_.end() && each->first == volume.disk; ++each) {
    const Volume& other = *each->second;
    if (core::NeedsDiskOf(other, volume) && (first.empty() || other.name < first)) first = other.name;
  }
  return first;
}

void VolumeCache::Remove(const Volume& volume) {
  const MutexLock lock(mutex_);
  const auto known = volumes_.find(volume.name);
  if (known == volumes_.end() || known->second->uid != volume.uid) return;
  by_disk_.erase({known->second->disk, known->second.get()});
  volumes_.erase(known);
}

void VolumeCache::Put(Volume volume, bool may_be_new) {
  const MutexLock lock(mutex_);
  const auto* known = FindOrNull(volumes_, volume.name);
  if (known == nullptr ? !may_be_new : VersionNumber(**known) > VersionNumber(volume)) return;
  if (known != nullptr) by_disk_.erase({(*known)->disk, known->get()});
  const auto shared = std::make_shared<const Volume>(std::move(volume));
  volumes_[shared->name] = shared;
  by_disk_.emplace(shared->disk, shared.get());
}

void VolumeCache::Replace(const std::vector<json>& texts) {
  std::map<std::string, std::shared_ptr<const Volume>> volumes;
  for (const json& text : texts) {
    auto volume = std::make_shared<const Volume>(
        ToVolume(ParseJson(text.get_ref<const std::string&>()).value_or(json())));
    volumes[volume->name] = volume;
  }
  const MutexLock lock(mutex_);
  volumes_ = std::move(volumes);
  by_disk_.clear();
  for (const auto& volume : std::views::values(volumes_)) by_disk_.emplace(volume->disk, volume.get());
  listed_ = true;
}

}  // namespace belay::trash
