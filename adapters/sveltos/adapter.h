// Reads what Sveltos wants of one managed cluster from the management cluster.
#pragma once

#include <memory>

#include "adapters/sveltos/objects.h"
#include "agent/kube/client.h"
#include "agent/runtime/adapter.h"

namespace belay::adapters::sveltos {

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& management, ClusterId id);

}  // namespace belay::adapters::sveltos
