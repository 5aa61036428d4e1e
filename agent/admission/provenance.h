// Journals what the Pods of Helm's hooks create, so that a teardown can remove it. Thread-safe.
//
// While a release with such hooks is pending, a webhook of its own is shown their creations, and refuses
// none. It is a validating one because only that phase sees an object's UID, which belongs to no object at
// all if the creation then fails. What a delete hook creates, such as a backup, is meant to outlive the
// release.
#pragma once

#include "agent/admission/manifests.h"
#include "agent/admission/review.h"
#include "agent/base/work_queue.h"
#include "agent/http/server.h"
#include "agent/kube/client.h"
#include "agent/runtime/inventory.h"

namespace belay::admission {

class Provenance {
 public:
  Provenance(kube::Client client, runtime::Inventory& inventory, Placement placement, std::string ca_bundle);

  void SetCaBundle(std::string ca_bundle);
  // Returns at once: telling who made an object can take a read.
  void Handle(const http::Request& request, const http::Reply& reply) {
    lookups_.Post([this, request, reply] { reply(Note(request)); });
  }

 private:
  struct Suspect {
    ReleaseKey release;
    ObjectRef hook;
    std::string user;
    bool own_account = false;  // Its ServiceAccount is one of the release's hooks too.
  };

  http::Response Note(const http::Request& request);
  bool Reconcile();
  std::vector<Suspect> SuspectsOf(const Revision& revision) const;
  static std::string MatchCondition(const std::vector<Suspect>& suspects);
  bool IsAtWork(const Suspect& suspect, const Review& review) const;

  const kube::Client client_;
  runtime::Inventory& inventory_;
  const Placement placement_;

  // The queue's handler alone uses these.
  std::map<std::pair<ReleaseKey, std::string>, std::vector<Suspect>> by_digest_;
  std::optional<std::string> written_;

  Guarded<std::string> ca_bundle_;
  Guarded<std::vector<Suspect>> suspects_;

  TaskGroup lookups_{8};
  WorkQueue<bool> queue_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::admission
