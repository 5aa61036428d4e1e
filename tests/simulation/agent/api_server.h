// Writes. Each passes the webhook, which fails open, and then the admission policy, and is then shown to the
// referee. They block, and give the errors of kube::Client. Deleting what does not exist succeeds,
// so NotFound for a delete is the webhook's.
#pragma once

#include <absl/status/status.h>

#include "agent/core/admit.h"
#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/cluster.h"

namespace belay::simulation {

struct World;

// 0 for any.
struct Preconditions {
  int uid = 0;
  int version = 0;
};

// What admission is asked.
struct Admission {
  const Client& client;
  core::Verb verb = core::Verb::kDelete;
  Part part = kPartCount;  // kPartCount for a record.
  Object object;
  std::optional<Secret> before;
  std::optional<Secret> after;
  bool by_uid = false;
  bool cascading = false;  // It names a propagation policy.
};

absl::Status CreateObject(World& world, Client& client, Part part);
absl::Status DeleteObject(World& world, Client& client, Part part, Preconditions only = {});

// Fills in what the server sets.
absl::Status CreateRecord(World& world, Client& client, Secret& record);
absl::Status UpdateRecord(World& world, Client& client, Secret record, Preconditions only = {});
absl::Status DeleteRecord(World& world, Client& client, int revision, Preconditions only = {});

}  // namespace belay::simulation
