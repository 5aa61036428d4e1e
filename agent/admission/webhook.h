// The webhook: gathers what a verdict needs, asks agent/core/admit.h, and acts on the answer. Thread-safe.
#pragma once

#include <functional>
#include <future>
#include <list>
#include <map>
#include <mutex>

#include "agent/admission/config_reconciler.h"
#include "agent/admission/review.h"
#include "agent/core/admit.h"
#include "agent/http/server.h"
#include "agent/kube/events.h"
#include "agent/runtime/inventory.h"

namespace belay::admission {

class Webhook {
 public:
  Webhook(const kube::Client& client, runtime::Inventory& inventory, kube::DiscoveryCache& discovery,
          AdmissionConfigReconciler& admission_config, telemetry::Metrics& metrics);

  http::Response Handle(const http::Request& request);
  // Whether Helm may have requests left to make in an uninstall of this release that was refused.
  bool UninstallOpen(const ReleaseKey& key);

 private:
  // One request, and the time by which it must be answered.
  struct Case {
    const Review& review;
    std::chrono::steady_clock::time_point deadline;
  };
  using Admit = std::function<core::Verdict(const ReleaseSnapshot&, core::RefusedUninstalls&)>;

  Answer Judge(const Case& c);
  Answer JudgeRevision(const Case& c, const runtime::RecordVersion& version);
  Answer JudgeRecordUpdate(const Case& c, const runtime::RecordVersion& version);
  Answer JudgeRecordDelete(const Case& c, const runtime::RecordVersion& version);
  Answer JudgeObject(const Case& c);
  // For the sake of the releases that track the object. Sets `owner` if there is one.
  Answer JudgeTracked(const Case& c, const core::ObjectRequest& request, ReleaseKey& owner);
  std::vector<core::ObjectRequest> ReadDropped(const Case& c, const Release& release, const Record& next);
  // False when in doubt.
  bool ObjectsStand(const Case& c, const Release& release);
  void NoteNamespaceDeletion(const Case& c, const std::string& ns);

  // `fresh` is what the engine said during this request, if it was asked and answered.
  ReleaseSnapshot SnapshotOf(const ReleaseKey& key, const Desired* fresh) const;
  // With `afresh`, no verdict comes from memory.
  core::Verdict Weigh(const Case& c, const ReleaseKey& key, const Admit& admit, bool afresh = false);
  Answer Refuse(const Case& c, const ReleaseKey& key, const core::Verdict& verdict);
  absl::Status UseConsent(const Case& c, const ReleaseKey& key, const core::Verdict& verdict);
  // With `passed`, waits only until the admission policy lets these be deleted.
  void Settle(const Case& c, const ReleaseKey& key = {}, const std::vector<LiveObject>& passed = {});
  // Waits a while for `read`, which goes on in the background if it is slow. Returns whether it succeeded.
  bool ReadInTime(const Case& c, std::function<absl::Status()> read);

  const kube::Client client_;
  runtime::Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  AdmissionConfigReconciler& admission_config_;
  telemetry::Metrics& metrics_;
  kube::EventRecorder events_;
  std::mutex mutex_;
  std::map<ReleaseKey, core::RefusedUninstalls> attempts_;
  std::list<std::future<absl::Status>> slow_reads_;
};

}  // namespace belay::admission
