// Finds whose volumes depend on a release that provides storage.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/release.pb.h"

namespace belay::operations {

// Empty unless the release is a storage provider. It reads with this process's rights, and leaves out the
// names from namespaces that the caller may not read.
absl::StatusOr<std::vector<v1::DependentVolume>> FindDependentVolumes(Context& context, const Caller& caller,
                                                                      const ReleaseKey& key);

// Such as "it provides the storage driver D, on which these depend: PersistentVolumeClaim a/b of release
// a/c".
std::string DescribeDependentVolumes(const std::vector<v1::DependentVolume>& volumes);

}  // namespace belay::operations
