// Conditional changes to Helm's records. Each is Aborted when the record is not the one that `known`
// describes.
#pragma once

#include <absl/status/statusor.h>

#include "agent/helm/secret.h"
#include "agent/kube/client.h"
#include "agent/model/record.h"

namespace belay::operations {

absl::StatusOr<helm::Secret> ReadRecord(const kube::Client& client, const Record& known);

absl::Status SetRecordStatus(const kube::Client& client, const Record& known, HelmStatus status,
                             std::string_view description);

// See repair::SetAside and repair::BlockInstall.
absl::Status SetRecordAside(const kube::Client& client, const Record& known, bool aside);
absl::Status BlockInstall(const kube::Client& client, const Record& owner);

// OK when it is gone already.
absl::Status DeleteRecord(const kube::Client& client, const Record& known);

}  // namespace belay::operations
