// The cluster's PersistentVolumes, as a watch and the agent's own requests have shown them. Thread-safe.
#pragma once

#include "agent/base/mutex.h"
#include "agent/kube/watch.h"
#include "agent/model/volume.h"

namespace belay::trash {

using VolumeList = std::vector<std::shared_ptr<const Volume>>;

class VolumeCache {
 public:
  // The cache must outlive the watcher.
  kube::Watcher Watch(const kube::Client& client, const std::function<void()>& on_change);

  bool listed() const { return listed_; }
  // Null when it is not known.
  std::shared_ptr<const Volume> Find(const std::string& name) const;
  VolumeList All() const;
  // The name of another volume that needs this one's disk. Empty when none does.
  std::string SharerOf(const Volume& volume) const;

  // For what a request has shown, since the watch can be behind. Only the watch adds a volume.
  void Update(Volume volume) { Put(std::move(volume), /*may_be_new=*/false); }
  void Remove(const Volume& volume);

 private:
  void Put(Volume volume, bool may_be_new);
  void Replace(const std::vector<json>& texts);

  std::atomic<bool> listed_ = false;
  std::atomic<bool> failing_ = false;
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<const Volume>> volumes_ ABSL_GUARDED_BY(mutex_);
  // Each of `volumes_`, by its disk.
  std::set<std::pair<std::size_t, const Volume*>> by_disk_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay::trash
