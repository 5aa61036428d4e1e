// The two kinds of runtime::Source.
#pragma once

#include "agent/helm/secret.h"
#include "agent/kube/discovery.h"
#include "agent/runtime/inventory.h"
#include "agent/runtime/tracker.h"

namespace belay::sources {

// The releases whose records Helm keeps in Secrets.
std::unique_ptr<runtime::Source> HelmRecords(kube::Client client);
// Adds one of those Secrets to a reading.
void AddRecord(const ReleaseKey& key, int revision, const helm::Secret& secret, core::SourceReading& reading);

// The releases whose objects an engine marks and lists itself. It refers to both arguments.
std::unique_ptr<runtime::Source> TrackedObjects(const runtime::Tracker& tracker,
                                                kube::DiscoveryCache& discovery);

// Gives `inventory` its adapters, Helm's records, and a source for each adapter that tracks objects.
inline void AddAll(runtime::Inventory& inventory, const kube::Client& client, kube::DiscoveryCache& discovery,
                   std::vector<std::unique_ptr<runtime::Adapter>> adapters) {
  inventory.AddSource(HelmRecords(client));
  for (auto& adapter : adapters) {
    if (const auto* tracker = dynamic_cast<const runtime::Tracker*>(adapter.get()))
      inventory.AddSource(TrackedObjects(*tracker, discovery));
    inventory.engines().Add(std::move(adapter));
  }
}

}  // namespace belay::sources
