// A backup is of use only if its key outlives the journal's disk.
#pragma once

#include <absl/status/status.h>

#include "agent/journal/journal.h"

namespace belay::backup {

// InvalidArgument, with the way to mend it, unless the key exists and is off the journal's folder and volume.
// Call it before the journal is opened, which would make a key that nobody has kept.
absl::Status CheckKeyIsElsewhere(const journal::Options& options);

// On a host with one file system this is no proof that there is no other copy, so it only calls for a
// warning.
bool KeySharesFileSystem(const journal::Options& options);

}  // namespace belay::backup
