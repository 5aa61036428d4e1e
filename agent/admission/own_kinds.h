// The webhook on belay's own kinds. It never refuses: it notes who creates, revokes or deletes a
// DeletePermit, which only an AdmissionReview tells, and warns whoever applies a ReleasePolicy that has a
// slip.
#pragma once

#include "agent/http/server.h"
#include "agent/model/catalog.h"
#include "agent/runtime/inventory.h"

namespace belay::admission {

inline constexpr std::string_view kOwnKindsPath = "/own-kinds";

// It reads memory alone.
http::Response ReviewOwnKind(runtime::Inventory& inventory, const Catalog& catalog,
                             const http::Request& request);

}  // namespace belay::admission
