// One revision, with its texts read.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/budget.h"
#include "agent/helm/secret.h"
#include "agent/operations/apply/changes.h"
#include "agent/operations/context.h"

namespace belay::operations {

struct Content {
  helm::Secret secret;
  Record record;
  Objects objects;
  std::string values;              // As a JSON object.
  bool server_side = false;        // Helm applies it with server-side apply.
  std::vector<std::string> hooks;  // As in helm::Documents.
};

// Parsed charts, values and manifests take many times the room of their text, so all work on them shares one
// budget. This waits for a share, and is ResourceExhausted after two minutes. Hold one share at a time.
absl::StatusOr<Budget::Share> TakeWorkingMemory(std::size_t bytes);
// About what it takes to work on a revision. Nothing, for a null one or one that cannot be read.
std::size_t WorkingBytes(const helm::Secret& secret);
std::size_t WorkingBytes(const Context& context, const Revision* revision);

absl::StatusOr<Content> ReadContent(helm::Secret secret);
// From the journal's copy.
absl::StatusOr<Content> ReadContent(const Context& context, const Revision& revision);

// A revision's Secret as the cluster has it now.
absl::StatusOr<helm::Secret> FetchRecord(const kube::Client& client, const ReleaseKey& key, int revision);

}  // namespace belay::operations
