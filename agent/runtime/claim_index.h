// Follows PersistentVolumeClaims to the objects that own them. Thread-safe.
#pragma once

#include "agent/base/json.h"
#include "agent/base/mutex.h"
#include "agent/kube/client.h"
#include "agent/model/catalog.h"
#include "agent/model/snapshot.h"

namespace belay::runtime {

class ClaimIndex {
 public:
  void Replace(const std::vector<json>& claims);
  void Put(const json& claim);
  void Remove(const json& claim);

  // Reads each owner once, when it first appears. One caller at a time.
  Claims Build(const kube::Client& client, const Catalog& catalog);

 private:
  struct Entry {
    explicit Entry(const json& claim);

    std::string uid;
    std::optional<ReleaseKey> mark;
    std::vector<OwnerRef> owners;
  };

  Mutex mutex_;
  bool listed_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<ObjectRef, Entry> claims_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::vector<OwnerRef>> owners_by_uid_;
};

}  // namespace belay::runtime
