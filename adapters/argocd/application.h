// An Argo CD Application and Argo CD's settings, cut down to what belay reads. Nothing here makes a request.
#pragma once

#include "agent/base/json.h"
#include "agent/model/desired.h"
#include "agent/model/release.h"

namespace belay::adapters::argocd {

inline constexpr const char* kEngine = "Argo CD";

// From the ConfigMap argocd-cm.
struct Settings {
  std::string label;  // Empty when Argo CD tracks by annotation.
  std::string installation;

  bool operator==(const Settings&) const = default;
};

Settings ToSettings(const json& config_map);

struct Listed {
  ManifestObject object;
  bool synced = false;
  bool extra = false;  // It is live, and the render no longer has it.

  bool operator==(const Listed&) const = default;
};

// The newest entry of the Application's history, while that is what the cluster has.
struct Sync {
  std::string id;
  Time at{};
  std::string chart;      // Or the last part of the path.
  std::string revision;   // Commits or chart versions, one for each source.
  std::string source;     // As JSON: the fields of a sync operation that lead here again.
  bool compared = false;  // The list of objects is that of this revision.
  bool healthy = false;

  bool operator==(const Sync&) const = default;
};

struct Application {
  std::string ns;
  std::string name;
  std::string uid;
  Time created{};
  std::string cluster;  // The destination's name or URL.
  std::string destination_ns;
  int sources = 1;
  std::vector<std::string> sync_options;
  bool auto_sync = false;

  bool deleting = false;
  bool cascades = false;
  bool awaits_pre_delete_hooks = false;
  bool syncing = false;
  std::string failure;  // Of the last sync, or of the render.

  std::vector<Listed> listed;  // Without hooks.
  std::vector<std::string> history;
  std::optional<Sync> sync;

  bool operator==(const Application&) const = default;
};

Application ToApplication(const json& object);

// `home` is Argo CD's own namespace.
Tracking ToTracking(const Application& application, const Settings& settings, const std::string& home);

// `application` is null when it is gone.
Desired Describe(const Tracking& tracking, const Application* application);

}  // namespace belay::adapters::argocd
