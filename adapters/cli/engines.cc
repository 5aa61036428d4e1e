#include "adapters/adapters.h"
#include "adapters/argocd/cli/commands.h"

namespace belay::adapters {

void AddCommands(cli::Subcommand root, cli::Options& options) { argocd::AddCommands(root, options); }

void AddAgentFlags(cli::Subcommand agent, Options& flags) {
  agent.Repeatable("--fleet-namespace", flags.fleet_namespaces, "NAME",
                   "Where a Fleet agent runs (default cattle-fleet-system and cattle-fleet-local-system)");
  const auto cluster = agent.Text("--sveltos-cluster", flags.sveltos_cluster, "sveltos|capi/NS/NAME",
                                  "Guard this managed cluster, from Sveltos's management cluster");
  agent
      .Text("--sveltos-kubeconfig", flags.sveltos_kubeconfig, "FILE",
            "The management cluster's, for an agent that is in the managed one")
      .Needs(cluster);
  argocd::AddAgentFlags(agent, flags);
}

}  // namespace belay::adapters
