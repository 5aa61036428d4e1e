// The cluster's objects as the text that its API serves, and the watches that wait for them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tests/simulation/agent/cluster.h"
#include "tests/simulation/agent/scheduler.h"

namespace belay::simulation {

enum class Kind : std::uint8_t {
  kRecord,
  kClaim,
  kVolume,
  kConfigMap,
  kDeployment,
  kStatefulSet,
  kNamespace,
  kJob,
  kPod,
  kCrd,
  kOrder,
  kNode,
  kPermit,
  kPolicy,
  kHoldPolicy,
  kHoldBinding,
  kOther,  // There are none.
  // The engines' own.
  kFleetSecret,
  kLease,
  kBundleDeployment,
  kClusterSummary,
  kClusterProfile,
  kSveltosCluster,
  kApplication,
  kHelmChart,
  kHelmRelease,
  kCount,
};

struct Document {
  std::string ns;
  std::string name;
  // Members of its metadata and of the object, each with a comma before it.
  std::string metadata;
  std::string body;
  std::string selector;  // The label selector that finds it.
  int version = 0;       // Left at 0, it is new only if the text is.
  bool exists = true;
  int added = 0;  // The version at which it came to exist. The store sets it.
};

struct Collection {
  std::vector<Document> documents;  // The latest change last. Those that have gone too.
  std::vector<FiberScheduler::Fiber*> watches;

  int version() const { return documents.empty() ? 0 : documents.back().version; }
};

class Store {
 public:
  Store(Cluster& cluster, FiberScheduler& scheduler) : cluster_(cluster), scheduler_(scheduler) {}

  Collection& Of(Kind kind) { return collections_.at(static_cast<std::size_t>(kind)); }
  void Put(Kind kind, Document document);
  void Remove(Kind kind, const std::string& name);
  void WakeWatches();

  // Call it after each change to an object, or to the nodes.
  void Publish(Part part);
  void PublishNodes();
  void PublishNamespace();
  void PublishPermit(const Permit& permit);
  // These change the cluster too.
  void PutRecord(Secret& record);
  void RemoveRecord(int revision);

 private:
  void PublishPod(Part part);

  Cluster& cluster_;
  FiberScheduler& scheduler_;
  std::array<Collection, static_cast<std::size_t>(Kind::kCount)> collections_;
};

}  // namespace belay::simulation
