// The webhook: turns an AdmissionReview into the core's terms, and the core's answer into words. Thread-safe.
#pragma once

#include "agent/admission/review.h"
#include "agent/http/server.h"
#include "agent/kube/events.h"
#include "agent/runtime/inventory.h"
#include "agent/telemetry/metrics.h"

namespace belay::admission {

class Webhook {
 public:
  Webhook(const kube::Client& client, runtime::Inventory& inventory, telemetry::Metrics& metrics)
      : inventory_(inventory), metrics_(metrics), events_(std::make_shared<kube::EventRecorder>(client)) {}

  // Returns at once. The reply may come after the webhook is gone, but not after the inventory is.
  void Handle(const http::Request& request, const http::Reply& reply);

 private:
  runtime::Inventory& inventory_;
  telemetry::Metrics& metrics_;
  const std::shared_ptr<kube::EventRecorder> events_;
};

}  // namespace belay::admission
