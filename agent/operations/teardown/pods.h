// Tells whether Pods run, or can.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>

#include "agent/core/teardown_waits.h"
#include "agent/operations/teardown/reader.h"

namespace belay::teardown {

struct Nodes {
  std::optional<std::set<std::string>> ready;  // Empty when the caller may not list them.

  bool none() const { return ready && ready->empty(); }
  bool IsReady(const std::string& name) const { return !name.empty() && (!ready || ready->contains(name)); }
};

inline constexpr const char* kNoNodes = "the cluster has no ready node";

Nodes ReadNodes(const Reader& reader);

// What keeps the Pod from starting; empty when nothing shows.
std::string ObstacleOf(const nlohmann::json& pod, const Nodes& nodes);
// Such as "container main exited with status 1"; empty when none has failed.
std::string FailureOf(const nlohmann::json& pod);
// Whether a main container has started, or any has failed.
bool HasRun(const nlohmann::json& pod);

struct ControllerState {
  Controller state = Controller::kUnknown;
  std::string text;  // Names the workloads, with the reason if they are down.
};

// kRunning when any Pod of these workloads runs or is starting.
ControllerState ReadControllers(const Reader& reader, const std::set<ObjectRef>& workloads,
                                const Nodes& nodes);

}  // namespace belay::teardown
