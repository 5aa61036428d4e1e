// What the command line said, as plain values.
#pragma once

#include "agent/daemon/agent.h"
#include "agent/kube/config.h"
#include "agent/model/common.h"
#include "agent/model/object.h"

namespace belay::cli {

struct GlobalOptions {
  kube::ConfigOptions kube;
  std::string ns;  // Empty means the context's.
  bool all_namespaces = false;
  std::string output;  // "json", "yaml", or empty for text.
  std::string agent;
  std::string agent_ca;
  std::string as;
  std::vector<std::string> as_groups;
  std::string helm = "helm";
  int helm_memory_mib = 640;
  std::vector<std::string> contexts;
  bool all_contexts = false;
  Seconds context_timeout{15};

  bool spans_contexts() const { return all_contexts || !contexts.empty(); }
};

struct ChartOptions {
  std::string chart;
  std::string repo;
  std::string version;
  std::string username;
  bool password_stdin = false;
  std::string ca_file;
  bool plain_http = false;
};

// Shared by the changing commands; each reads the fields that it has flags for.
struct ChangeOptions {
  bool yes = false;
  bool dry_run = false;
  std::string idempotency_key;
  std::string expect_plan;
  std::string reason;
  Seconds timeout = std::chrono::minutes(5);
  bool writer_gone = false;
  bool wait = false;
  bool allow_app_version_change = false;
  bool force_conflicts = false;
  std::vector<ObjectRef> objects;  // --object or --confirm

  ChartOptions chart;
  std::vector<std::string> values_files;
  std::vector<std::string> set;
  std::vector<std::string> set_string;
  std::vector<std::string> set_json;
  std::vector<std::string> set_file;
  bool reuse_values = false;
  bool reset_then_reuse_values = false;
  bool take_ownership = false;
  bool create_namespace = false;
  bool rollback_on_failure = false;
  int history_max = 10;

  Seconds permit_for = std::chrono::minutes(10);

  std::optional<ReleaseKey> heir;  // let-go --to

  bool skip_unrunnable_hooks = false;
  bool abandon_blocked = false;
  bool crds = false;
  bool namespaces = false;
  bool purge = false;

  std::string from_volume;
  bool undo = false;
};

struct EventOptions {
  Seconds since{};  // Zero means all that the journal has.
  std::vector<std::string> kinds;
  std::vector<std::string> actors;
  int limit = 0;  // Zero means none.
};

struct JournalOptions {
  std::string file;
  std::string state_dir;  // Empty means the cluster's journal.
  std::string key_file;
  std::string backup;  // Empty means the latest.
  bool all_clusters = false;
};

struct Options {
  GlobalOptions global;
  std::string name;  // Of the release.
  std::string operation_id;
  std::string shell;
  int revision = 0;
  int to_revision = 0;
  bool all = false;
  bool watch = false;
  bool show_secrets = false;
  ChangeOptions change;
  EventOptions events;
  JournalOptions journal;
  daemon::Options agent;
  std::string mode = "enforce";
  std::string trash = "on";
  std::string agent_log_level = "info";
  std::string log_level = "warn";
  std::string log_format = "text";
};

}  // namespace belay::cli
