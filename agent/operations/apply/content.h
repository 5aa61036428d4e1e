// One revision, with its texts read.
#pragma once

#include <absl/status/statusor.h>

#include "agent/helm/secret.h"
#include "agent/operations/apply/changes.h"
#include "agent/operations/context.h"

namespace belay::operations {

struct Content {
  helm::Secret secret;
  Record record;
  Objects objects;
  std::string values;        // As a JSON object.
  bool server_side = false;  // Helm applies it with server-side apply.
};

absl::StatusOr<Content> ReadContent(helm::Secret secret);
// From the journal's copy.
absl::StatusOr<Content> ReadContent(const Context& context, const Revision& revision);

// A revision's Secret as the cluster has it now.
absl::StatusOr<helm::Secret> FetchRecord(const kube::Client& client, const ReleaseKey& key, int revision);

}  // namespace belay::operations
