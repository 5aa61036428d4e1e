// How two manifests differ, object by object.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "agent/base/json.h"
#include "agent/model/object.h"
#include "agent/operations/apply/redactor.h"
#include "belay/v1/release.pb.h"

namespace belay::operations {

// Past these, a diff ends with a line that says so.
inline constexpr std::size_t kMaxObjectDiffBytes = std::size_t{64} << 10;
inline constexpr std::size_t kMaxDiffBytes = std::size_t{1} << 20;

using Objects = std::map<ObjectRef, json>;

absl::StatusOr<Objects> ReadObjects(std::string_view manifest, const std::string& ns);

// The objects added, changed and removed, with their diffs. Comments and the order of keys are no change.
std::vector<v1::ObjectChange> Compare(const Objects& before, const Objects& after, bool show_secrets = false);

// Conceals the values in the Secrets, both as written and in their other form, base64 or plain.
void ConcealSecrets(const Objects& objects, Redactor& redactor);

}  // namespace belay::operations
