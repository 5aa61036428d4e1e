// Makes a claim, and binds it to its volume in the trash.
#pragma once

#include "agent/operations/restore/writer.h"

namespace belay::operations::restore {

// A volume that is to be made again may have expired since the plan, and its disk with it.
absl::Status CheckDiskIsKept(const Context& context, const Rebinding& rebinding);
// AlreadyExists when a claim for another volume has taken the name. The claim comes first, so that the volume
// is never free for a new one, on which an operator would start afresh.
absl::Status Rebind(Context& context, Writer& writer, const Rebinding& rebinding);
// Returns once the claim is Bound.
absl::Status AwaitBound(const Writer& writer, const Piece& piece);
// A volume leaves the trash once it is bound, which may be before its claim is.
absl::Status AwaitBoundIfRestored(const Writer& writer, const Piece& piece);

}  // namespace belay::operations::restore
