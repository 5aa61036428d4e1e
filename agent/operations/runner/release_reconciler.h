// Turns what the core wants done unasked into operations: repairs, rollbacks, let-gos and teardowns.
#pragma once

#include "agent/operations/runner/runner.h"

namespace belay::operations {

class ReleaseReconciler {
 public:
  ReleaseReconciler(Context& context, Runner& runner);

 private:
  using Perform = core::effect::Perform;
  using Performed = core::input::Performed;

  Performed Start(const Perform& perform);
  Performed Repair(const Perform& perform, const v1::PlanRequest& request);
  Performed RollBack(const Perform& perform, const v1::PlanRequest& request);
  Performed TearDownInOrder(const Perform& perform, const v1::PlanRequest& request);
  void Report(const Perform& perform, std::string_view kind, const std::string& what, const std::string& why);
  absl::Status Submit(const v1::PlanRequest& request) { return runner_.Submit(belay_, request, {}).status(); }

  Context& context_;
  Runner& runner_;
  const Caller belay_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::operations
