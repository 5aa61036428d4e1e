// The model's values as the API shows them.
#pragma once

#include "agent/model/event.h"
#include "agent/model/standing.h"
#include "belay/v1/release.pb.h"

namespace belay::api {

v1::Release Summary(const Standing& standing);
// With its data objects and valid permits.
v1::Release Details(const Standing& standing);
v1::Revision View(const Revision& revision);
v1::Event View(const Event& event);

}  // namespace belay::api
