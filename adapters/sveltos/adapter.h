// Reads what Sveltos wants of one managed cluster from the management cluster.
#pragma once

#include <memory>

#include "adapters/sveltos/objects.h"
#include "agent/inventory/adapter.h"
#include "agent/kube/client.h"

namespace belay::adapters::sveltos {

std::unique_ptr<inventory::Adapter> MakeAdapter(const kube::Client& management, ClusterId id);

}  // namespace belay::adapters::sveltos
