// The plugin's three steps: it reads Argo CD's request from the environment, renders, and annotates.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "agent/base/json.h"

namespace belay::adapters::argocd {

using Environment = std::map<std::string, std::string>;

// deploy/argocd/plugin.yaml announces these, and says what each means.
struct Parameters {
  std::string release_name;
  std::string ns;
  std::string kube_version;
  std::vector<std::string> api_versions;
  std::vector<std::string> value_files;
  std::string values;
  std::map<std::string, std::string> set;
  std::map<std::string, std::string> set_string;
  std::map<std::string, std::string> set_file;
  bool ignore_missing_value_files = false;
  bool skip_crds = false;
  bool skip_tests = false;
  bool skip_schema_validation = false;
  bool recurse = false;
  bool sync_waves = true;
  bool confirm = true;
  std::vector<std::string> data_kinds;
};

struct Request {
  std::string application;  // Its instance name.
  std::string destination_ns;
  std::filesystem::path folder;
  std::filesystem::path repository;  // No file outside it is read.
  Parameters parameters;             // With the defaults from the environment filled in.
};

// InvalidArgument for a parameter that is unknown or of another type: ignoring one could drop objects.
absl::StatusOr<Request> ReadRequest(const Environment& environment, const std::filesystem::path& folder);

// Replaces $NAME and ${NAME} as Argo CD does, from its build variables alone. "$$" is a dollar.
std::string Substitute(std::string_view text, const Environment& environment);

struct Programs {
  std::string helm;
  std::string kustomize;
};

// Renders the folder as Argo CD itself would: a Helm chart, a kustomization or plain manifests.
// An empty render is an error, since Argo CD would prune everything.
absl::StatusOr<std::vector<json>> Render(const Request& request, const Programs& programs);

// Adds the annotations by which Argo CD itself keeps a safe order, and asks before it deletes data.
// What the user has set stays, and hooks are left alone.
void Annotate(std::vector<json>& objects, const Parameters& parameters);

}  // namespace belay::adapters::argocd
