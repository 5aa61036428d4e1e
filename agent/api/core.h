// The parts that the API stands on, in the agent and in the command line alike.
#pragma once

#include "agent/operations/context.h"
#include "agent/runtime/environment.h"
#include "agent/sources/sources.h"

namespace belay::api {

struct Core {
  Core(const kube::Client& client, std::unique_ptr<journal::Journal> opened, int kept_revisions,
       std::string helm, bool in_agent = false)
      : journal(std::move(opened)),
        discovery(client),
        environment(runtime::MakeEnvironment(client, discovery, *journal, metrics, in_agent)),
        inventory(*environment, kept_revisions),
        context{client, inventory, discovery, *journal, metrics, std::move(helm)} {}

  telemetry::Metrics metrics;
  std::unique_ptr<journal::Journal> journal;
  kube::DiscoveryCache discovery;
  std::unique_ptr<runtime::Environment> environment;
  runtime::Inventory inventory;
  operations::Context context;
};

}  // namespace belay::api
