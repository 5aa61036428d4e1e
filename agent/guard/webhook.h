// The webhook: gathers what a verdict needs, asks agent/decide/admit.h, and acts on the answer. Thread-safe.
#pragma once

#include <functional>
#include <future>
#include <list>
#include <map>
#include <mutex>

#include "agent/decide/admit.h"
#include "agent/guard/keeper.h"
#include "agent/guard/review.h"
#include "agent/http/server.h"
#include "agent/inventory/inventory.h"
#include "agent/kube/events.h"

namespace belay::guard {

class Webhook {
 public:
  Webhook(const kube::Client& client, inventory::Inventory& inventory, kube::DiscoveryCache& discovery,
          Keeper& keeper, telemetry::Metrics& metrics);

  http::Response Handle(const http::Request& request);
  // Whether Helm may have requests left to make in an uninstall of this release that was refused.
  bool UninstallOpen(const ReleaseKey& key);

 private:
  // One request, and the time by which it must be answered.
  struct Case {
    const Review& review;
    std::chrono::steady_clock::time_point deadline;
  };
  using Admit = std::function<decide::Verdict(const Standing&, decide::RefusedUninstalls&)>;

  Answer Judge(const Case& c);
  Answer JudgeRevision(const Case& c, const inventory::RecordVersion& version);
  Answer JudgeRecordUpdate(const Case& c, const inventory::RecordVersion& version);
  Answer JudgeRecordDelete(const Case& c, const inventory::RecordVersion& version);
  Answer JudgeObject(const Case& c);
  // For the sake of the releases that track the object. Sets `owner` if there is one.
  Answer JudgeTracked(const Case& c, const decide::ObjectRequest& request, ReleaseKey& owner);
  std::vector<decide::ObjectRequest> ReadDropped(const Case& c, const Release& release, const Record& next);
  // False when in doubt.
  bool ObjectsStand(const Case& c, const Release& release);
  void NoteNamespaceDeletion(const Case& c, const std::string& ns);

  // `fresh` is what the engine said during this request, if it was asked and answered.
  Standing StandingOf(const ReleaseKey& key, const Desired* fresh) const;
  // With `afresh`, no verdict comes from memory.
  decide::Verdict Weigh(const Case& c, const ReleaseKey& key, const Admit& admit, bool afresh = false);
  Answer Refuse(const Case& c, const ReleaseKey& key, const decide::Verdict& verdict);
  absl::Status UseConsent(const Case& c, const ReleaseKey& key, const decide::Verdict& verdict);
  void Settle(const Case& c);
  // Waits a while for `read`, which goes on in the background if it is slow. Returns whether it succeeded.
  bool ReadInTime(const Case& c, std::function<absl::Status()> read);

  const kube::Client client_;
  inventory::Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  Keeper& keeper_;
  telemetry::Metrics& metrics_;
  kube::EventRecorder events_;
  std::mutex mutex_;
  std::map<ReleaseKey, decide::RefusedUninstalls> attempts_;
  std::list<std::future<absl::Status>> slow_reads_;
};

}  // namespace belay::guard
