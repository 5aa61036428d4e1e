// The commands that Argo CD runs, the config-management plugin and the PreDelete hook, and the agent's flags.
#pragma once

#include "agent/cli/flags.h"

namespace belay::adapters::argocd {

void AddCommands(cli::Subcommand root, cli::Options& options);
void AddAgentFlags(cli::Subcommand agent, adapters::Options& flags);

}  // namespace belay::adapters::argocd
