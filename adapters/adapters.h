// The one place that knows every engine.
#pragma once

#include <absl/status/statusor.h>

#include "adapters/options.h"
#include "agent/kube/client.h"
#include "agent/runtime/adapter.h"

namespace belay::cli {
struct Options;
struct Subcommand;
}  // namespace belay::cli

namespace belay::adapters {

using Adapters = std::vector<std::unique_ptr<runtime::Adapter>>;

// The cluster that has the releases. It is `home`, which the kubeconfig names, unless that is a management
// cluster. `on_moved` is called, with the reason, when the client can no longer reach it.
absl::StatusOr<kube::Client> ConnectToGuarded(const kube::Client& home, const Options& options,
                                              std::function<void(const std::string&)> on_moved);

// Makes no request.
absl::StatusOr<Adapters> MakeAdapters(const kube::Client& guarded, const kube::Client& home,
                                      const Options& options);

// The engines' own commands, and their flags of `belay agent`. Defined in adapters/cli.
void AddCommands(cli::Subcommand root, cli::Options& options);
void AddAgentFlags(cli::Subcommand agent, Options& flags);

}  // namespace belay::adapters
