// Claims whose owners have gone, and that the garbage collector has yet to delete. A restore must not make
// their owners again and then lose them.
#pragma once

#include "agent/operations/restore/writer.h"

namespace belay::operations::restore {

absl::StatusOr<std::vector<LiveObject>> FindGarbage(const Context& context, const Draft& draft);

// Removes the owner references, as an orphaning delete would have.
absl::Status KeepGarbage(Context& context, const Writer& writer, const ReleaseKey& key,
                         const LiveObject& claim);

}  // namespace belay::operations::restore
