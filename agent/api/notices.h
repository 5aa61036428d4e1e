// What a caller must know of the agent itself to read its answers rightly.
#pragma once

#include "agent/operations/context.h"

namespace belay::api {

// Empty unless the agent's journal is new, and the lost one's backup has not been restored. It names no
// bucket, since any tenant sees it.
std::string LostJournalNotice(const operations::Context& context);

// That, and whether the agent refuses nothing.
std::string StatusNotice(const operations::Context& context);

}  // namespace belay::api
