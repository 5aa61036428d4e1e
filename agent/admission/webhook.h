// The webhook: turns an AdmissionReview into the core's terms, and the core's answer into words. Thread-safe.
#pragma once

#include "agent/admission/review.h"
#include "agent/http/server.h"
#include "agent/runtime/inventory.h"
#include "agent/telemetry/metrics.h"

namespace belay::admission {

// A deletion, or the first write of an uninstall, that the guard is about to let pass.
struct Deletion {
  LiveObject object;
  std::optional<ReleaseKey> uninstalls;
  std::string user;
  bool by_controller = false;
  Clock::time_point deadline;
};
// Returns at once, and calls back by the deadline. An error refuses the deletion of a CRD.
using BeforeDeletion = std::function<void(const Deletion&, runtime::Done)>;

class Webhook {
 public:
  Webhook(runtime::Inventory& inventory, telemetry::Metrics& metrics, BeforeDeletion before_deletion = {});
  ~Webhook();

  // Returns at once. The reply may come after the webhook is gone, but not after the inventory is.
  void Handle(const http::Request& request, const http::Reply& reply);

 private:
  struct Gate;

  runtime::Inventory& inventory_;
  telemetry::Metrics& metrics_;
  const std::shared_ptr<Gate> gate_;
};

}  // namespace belay::admission
