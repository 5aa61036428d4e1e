// The journal's events across releases, as far as `history` would show them to the caller.
#pragma once

#include "agent/api/reads.h"

namespace belay::api {

absl::StatusOr<v1::ListEventsResponse> ListEvents(Context& context, const Caller& caller,
                                                  const v1::ListEventsRequest& request);

// Runs until `send` returns false or `cancelled` returns true, which it asks twice a second. `send` may
// block: what comes meanwhile waits in the journal.
absl::Status WatchEvents(Context& context, const Caller& caller, const v1::WatchEventsRequest& request,
                         const std::function<bool(const v1::WatchEventsResponse&)>& send,
                         const std::function<bool()>& cancelled);

}  // namespace belay::api
