// The model's values as the API shows them.
#pragma once

#include "agent/model/event.h"
#include "agent/model/snapshot.h"
#include "belay/v1/release.pb.h"

namespace belay::api {

v1::Release Summary(const ReleaseSnapshot& snapshot);
// With its data objects and valid permits.
v1::Release Details(const ReleaseSnapshot& snapshot);
v1::Revision View(const Revision& revision);
v1::Event View(const Event& event);

}  // namespace belay::api
