// Changes to a record. Every field that is not named here survives byte for byte.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string_view>

#include "agent/base/time.h"
#include "agent/helm/secret.h"
#include "agent/model/record.h"

namespace belay::helm {

// Sets info.status, info.description and the status and modifiedAt labels, and clears info.deleted unless
// `status` is an uninstall's. Keeps uid and resource_version, so that the update is conditional.
absl::StatusOr<Secret> WithStatus(const Secret& secret, HelmStatus status, std::string_view description,
                                  Time now = Now());

// A Secret to create: a copy of `secret` as `revision` of the same install, last deployed at `now`.
absl::StatusOr<Secret> AsNewRevision(const Secret& secret, int revision, HelmStatus status,
                                     std::string_view description, Time now,
                                     std::optional<std::string_view> manifest = std::nullopt);

}  // namespace belay::helm
