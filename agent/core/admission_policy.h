// Plans what the admission policy is told about each release, and which kinds the guard must be shown.
#pragma once

#include <span>

#include "agent/core/policy_parameter.h"
#include "agent/model/catalog.h"
#include "agent/model/snapshot.h"

namespace belay::core {

struct GuardScope {
  std::set<GroupKind> object_kinds;       // Both layers see their deletion.
  std::set<GroupKind> hook_kinds;         // The webhook sees every request for them.
  std::set<GroupKind> policy_hook_kinds;  // The admission policy sees their creation.
  // The labels by which the webhook knows tracked objects. The empty one stands for the annotation.
  std::set<std::string> tracking_labels;

  bool operator==(const GuardScope&) const = default;
};

struct GuardPlan {
  // The pointer changes only when the text does.
  std::shared_ptr<const PolicyParameter> parameter = std::make_shared<const PolicyParameter>();
  std::map<ReleaseKey, int> left_out;
  GuardScope scope;
  Time next_change = Time::max();  // When the first permit or pass expires.
};

// Remembers its last plan, and works again only on what has changed since.
class GuardPlanner {
 public:
  // Has the plans of the next minute let this one object be deleted, out of `key`'s share of the parameter.
  // A new install of `key` ends that, since it may have adopted the object.
  void Pass(const ReleaseKey& key, const LiveObject& object, Time now);

  // `snapshots` are sorted by key. What a pointer points to must never change.
  const GuardPlan& Plan(std::span<const ReleaseSnapshot> snapshots, std::shared_ptr<const LiveData> live,
                        std::shared_ptr<const Catalog> catalog, Time now);

 private:
  struct Planned {
    std::shared_ptr<const Release> release;  // Null when the plan depends on more than it and the level.
    std::optional<Level> level;
    std::vector<PolicyEntry> entries;
    GuardScope scope;
  };

  struct Passed {
    Time expires{};
    std::optional<std::string> install;  // As of the first plan that had it.
  };

  void EndPassesOfEarlierInstall(const Release& release);
  void Assemble();

  std::shared_ptr<const LiveData> live_;
  std::shared_ptr<const Catalog> catalog_;
  std::map<ReleaseKey, Planned> releases_;
  std::map<std::pair<ReleaseKey, PolicyEntry>, Passed> passes_;
  bool changed_ = false;
  GuardPlan plan_;
};

}  // namespace belay::core
