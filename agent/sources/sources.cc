#include "agent/sources/sources.h"

namespace belay::sources {

void AddAll(runtime::Inventory& inventory, const kube::Client& client, kube::DiscoveryCache& discovery,
            std::vector<std::unique_ptr<runtime::Adapter>> adapters) {
  inventory.AddSource(HelmRecords(client));
  for (auto& adapter : adapters) {
    if (const auto* tracker = dynamic_cast<const runtime::Tracker*>(adapter.get()))
      inventory.AddSource(TrackedObjects(*tracker, discovery));
    inventory.engines().Add(std::move(adapter));
  }
}

}  // namespace belay::sources
