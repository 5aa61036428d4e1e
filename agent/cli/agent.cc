// `belay agent` and its flags.
#include <spdlog/spdlog.h>

#include "adapters/adapters.h"
#include "agent/base/status.h"
#include "agent/cli/commands.h"

namespace belay::cli {
namespace {

Outcome RunAgent(const Options& options) {
  daemon::Options agent = options.agent;
  agent.kube = options.global.kube;
  agent.helm = options.global.helm;
  agent.version = kVersion;
  agent.commit = kCommit;
  const absl::Status status = daemon::Run(agent, CatchInterrupts());
  if (status.ok()) return Exit::kDone;
  spdlog::error("{}", Message(status));
  return Exit::kError;
}

void AddBackupFlags(Subcommand agent, backup::Options& flags) {
  const Argument url =
      agent.Text("--backup-url", flags.url, "URL", "Back the journal up to s3://BUCKET/PREFIX");
  const Argument endpoint = agent.Text("--backup-endpoint", flags.endpoint, "URL",
                                       "The S3 server, such as https://s3.eu-west-1.amazonaws.com");
  const Argument credentials = agent.Path("--backup-credentials-dir", flags.credentials_dir, "DIR",
                                          "Holds the files AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  url.Needs(endpoint).Needs(credentials);
  // Any of these alone would look like backups, and make none.
  for (const Argument flag :
       {endpoint, credentials,
        agent.Text("--backup-region", flags.region, "NAME", "The bucket's region").ShowDefault(flags.region),
        agent.Path("--backup-ca-file", flags.ca_file, "FILE",
                   "Trust this CA for the server, and not the system's"),
        agent.Text("--backup-label", flags.label, "TEXT",
                   "Goes into each backup's name, such as the cluster's name"),
        agent.Duration("--backup-interval", flags.interval, "Between two backups (default 1h)"),
        agent.Number("--backup-keep", flags.keep, 1, "Backups to keep of this journal")
            .ShowDefault(std::to_string(flags.keep))})
    flag.Needs(url);
}

}  // namespace

void AddAgent(Subcommand root, Options& options) {
  daemon::Options& flags = options.agent;
  const Subcommand agent = root.Add("agent", RunAgent, "Run the cluster's agent");
  agent.Path("--state-dir", flags.state_dir, "DIR", "Holds the journal").Required();
  agent.Path("--journal-key-file", flags.journal_key_file, "FILE", "The default is in --state-dir");
  agent.Number("--keep-revisions", flags.keep_revisions, 1, "Journaled revisions for each release")
      .ShowDefault(std::to_string(flags.keep_revisions));
  AddBackupFlags(agent, flags.backup);
  agent.Choice("--mode", options.mode, "enforce|audit", "audit only reports refusals and repairs")
      .ShowDefault(options.mode);
  agent.Choice("--trash", options.trash, "on|off", "Keep the volumes that lose their claims")
      .ShowDefault(options.trash);
  agent.Switch("--hold-unjudged", flags.hold_unjudged,
               "Also keep those whose claim the agent has never seen");
  agent.Switch("--protect-self", flags.protect_self,
               "Removing belay needs a permit while there is data to guard");
  agent.Switch("--autopilot", flags.autopilot, "Register only webhooks that GKE Autopilot accepts");
  agent.Text("--webhook-url", flags.webhook_url, "URL",
             "Where the API server reaches an agent outside the cluster");
  agent.Text("--webhook-service", flags.webhook_service, "NS/NAME", "Otherwise, its Service")
      .ShowDefault(flags.webhook_service);
  agent.Switch("--tunnel", flags.tunnel, "Let clients in through the API server's proxy to that Service");
  agent.Text("--owner-cluster-role", flags.owner_cluster_role, "NAME",
             "Deleting it removes the guard; the default is the namespace belay-system");
  agent.Text("--webhook-listen", flags.webhook_listen, "ADDR",
             "The default is the URL's host and port, or :8443");
  agent.Text("--grpc-listen", flags.grpc_listen, "ADDR", "For the API").ShowDefault(flags.grpc_listen);
  agent.Text("--grpc-advertise", flags.grpc_advertise, "ADDR", "What clients dial, if not --grpc-listen");
  agent.Text("--metrics-listen", flags.metrics_listen, "ADDR", "For /metrics, /healthz and /readyz")
      .ShowDefault(flags.metrics_listen);
  agent.Duration("--certificate-lifetime", flags.certificate_lifetime,
                 "Of the agent's certificate (default 90d)");
  adapters::AddAgentFlags(agent, flags.engines);
  agent.Choice("--log-level", options.agent_log_level, "debug|info|warn|error", "The least that is logged")
      .ShowDefault(options.agent_log_level);
  agent.Choice("--log-format", options.log_format, "text|json", "Logs go to standard error")
      .ShowDefault(options.log_format);
  agent.Finally([&options] {
    options.agent.audit = options.mode == "audit";
    options.agent.trash = options.trash == "on";
    options.log_level = options.agent_log_level;
  });
}

}  // namespace belay::cli
