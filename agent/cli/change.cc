// The changing commands: plan, show, ask, carry out.
#include <unistd.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/cli/chart.h"
#include "agent/cli/commands.h"
#include "agent/cli/connection.h"
#include "agent/cli/render.h"
#include "agent/cli/reviewed_plan.h"
#include "agent/cli/terminal.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"

namespace belay::cli {
namespace {

// Stands in for the operation that a plan without steps never starts.
v1::Operation Unstarted(const v1::PlanRequest& request, const std::string& kind, const v1::Plan& plan) {
  v1::Operation operation;
  operation.set_namespace_(request.namespace_());
  operation.set_name(request.name());
  operation.set_kind(kind);
  *operation.mutable_plan() = plan;
  for (v1::ObjectChange& change : *operation.mutable_plan()->mutable_changes()) change.clear_diff();
  operation.set_state(plan.has_refusal() ? v1::Operation::STATE_FAILED : v1::Operation::STATE_SUCCEEDED);
  if (plan.has_refusal()) *operation.mutable_failure() = plan.refusal();
  return operation;
}

absl::StatusOr<v1::Plan> ShowPlan(Connection& connection, const v1::PlanRequest& request,
                                  const Output& output) {
  BELAY_ASSIGN_OR_RETURN(const v1::PlanResponse response, connection.Call(&Stub::Plan, request));
  output.Write(RenderPlan(response.plan(), request.has_apply() || request.has_rollback(), output.style()));
  return response.plan();
}

void ShowRefusal(const v1::Plan& plan) {
  const Output err(stderr);
  std::string text = plan.refusal().message();
  constexpr const char* kFlag = "--allow-app-version-change";
  if (plan.refusal().reason() == v1::REASON_APP_VERSION_CHANGE && text.find(kFlag) == std::string::npos) {
    text += fmt::format("\nTo go ahead, pass {}", kFlag);
  }
  err.Write(err.style()(Color::kRed, plan.steps().empty() ? "Refused:" : "It will stop after these steps:") +
            Indented(text, "  ").substr(1));
}

Outcome CarryOut(Connection& connection, const v1::PlanRequest& request, const std::string& plan_digest,
                 const Options& options) {
  const std::string& key = options.change.idempotency_key;
  v1::OperationOptions terms;
  terms.set_idempotency_key(key.empty() ? RandomHex(16) : key);
  terms.set_plan_digest(plan_digest);
  const Stream start = [&](const auto& read) { return connection.Start(request, terms, read); };
  return Follow(connection, start, options);
}

Outcome Change(const std::string& kind, v1::PlanRequest request, const Options& options) {
  const ChangeOptions& flags = options.change;
  const Output output = TextOutput(options);
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  const std::stop_token interrupt = CatchInterrupts();
  connection.SetStop(interrupt);
  BELAY_RETURN_IF_ERROR(connection.KeepRights(!request.has_apply() && !request.has_recover() &&
                                              !request.has_permit() && !request.has_revoke_permit()));

  const ReleaseKey key = {connection.ns(), options.name};
  request.set_namespace_(key.ns);
  request.set_name(key.name);
  v1::WriterEvidence writer;
  writer.set_gone(flags.writer_gone);
  for (const std::string& sign : operations::FindHelmProcesses(key)) {
    if (!flags.writer_gone) writer.add_signs_of_life(sign);
  }
  if (request.has_apply()) *request.mutable_apply()->mutable_writer() = writer;
  if (request.has_rollback()) *request.mutable_rollback()->mutable_writer() = writer;
  if (request.has_recover()) *request.mutable_recover()->mutable_writer() = writer;

  BELAY_ASSIGN_OR_RETURN(v1::Plan plan, ShowPlan(connection, request, output));
  if (request.has_rollback() && plan.refusal().reason() == v1::REASON_APP_VERSION_CHANGE && !flags.yes &&
      !flags.dry_run && isatty(STDIN_FILENO) == 1) {
    Warn(plan.refusal().message());
    if (!Ask("Roll back across app versions?", interrupt)) return Exit::kRefused;
    request.mutable_rollback()->set_allow_app_version_change(true);
    BELAY_ASSIGN_OR_RETURN(plan, ShowPlan(connection, request, output));
  }
  if (flags.dry_run) output.Write(RenderDigest(plan));
  // A repeat under the user's key finds another plan, and only the server knows whether it is a repeat.
  const absl::Status expected = CheckExpectedPlan(plan, flags);
  const bool may_repeat = !expected.ok() && !flags.dry_run && !flags.idempotency_key.empty();
  if (may_repeat) return CarryOut(connection, request, flags.expect_plan, options);
  if (!expected.ok()) {
    if (plan.has_refusal()) Warn(plan.refusal().message());
    plan.clear_refusal();
    operations::Refuse(plan, expected);
  }
  if (plan.has_refusal()) ShowRefusal(plan);
  if (!plan.has_refusal() && plan.steps().empty()) output.Write("There is nothing to do.\n");
  if (flags.dry_run || plan.steps().empty()) {
    const v1::Operation unstarted = Unstarted(request, kind, plan);
    BELAY_RETURN_IF_ERROR((flags.dry_run ? Show(options, plan, "") : Show(options, unstarted, "")).status());
    return plan.has_refusal() ? Exit::kRefused : Exit::kDone;
  }
  output.Write("\n");
  if (!flags.yes && !Ask("Go ahead?", interrupt)) return Exit::kRefused;

  // A repeat under the user's key must be the same request, although its plan differs by then.
  return CarryOut(connection, request, flags.idempotency_key.empty() ? plan.digest() : flags.expect_plan,
                  options);
}

Outcome Apply(const Options& options) {
  const ChangeOptions& flags = options.change;
  v1::PlanRequest request;
  v1::ApplySpec& spec = *request.mutable_apply();
  BELAY_ASSIGN_OR_RETURN(*spec.mutable_chart(), LoadChart(flags.chart, FindHelmConfig()));
  BELAY_ASSIGN_OR_RETURN(std::vector<std::string> values, LoadValues(flags.values_files));
  for (std::string& file : values) spec.add_values(std::move(file));
  spec.mutable_set()->Add(flags.set.begin(), flags.set.end());
  spec.mutable_set_string()->Add(flags.set_string.begin(), flags.set_string.end());
  spec.mutable_set_json()->Add(flags.set_json.begin(), flags.set_json.end());
  for (const std::string& flag : flags.set_file) BELAY_RETURN_IF_ERROR(LoadSetFile(flag, spec));
  spec.set_reuse_values(flags.reuse_values);
  spec.set_reset_then_reuse_values(flags.reset_then_reuse_values);
  spec.set_take_ownership(flags.take_ownership);
  spec.set_digest_omits_lookups(!flags.dry_run && flags.expect_plan.empty());
  spec.set_create_namespace(flags.create_namespace);
  spec.set_wait(flags.wait);
  spec.mutable_timeout()->set_seconds(flags.timeout.count());
  spec.set_rollback_on_failure(flags.rollback_on_failure);
  spec.set_allow_app_version_change(flags.allow_app_version_change);
  spec.set_history_max(flags.history_max);
  spec.set_force_conflicts(flags.force_conflicts);
  return Change("apply", std::move(request), options);
}

Outcome Rollback(const Options& options) {
  v1::PlanRequest request;
  v1::RollbackSpec& spec = *request.mutable_rollback();
  spec.set_revision(options.revision);
  spec.set_allow_app_version_change(options.change.allow_app_version_change);
  spec.set_force_conflicts(options.change.force_conflicts);
  spec.set_wait(options.change.wait);
  spec.mutable_timeout()->set_seconds(options.change.timeout.count());
  return Change("rollback", std::move(request), options);
}

Outcome Recover(const Options& options) {
  v1::PlanRequest request;
  request.mutable_recover();
  return Change("recover", std::move(request), options);
}

Outcome GrantPermit(const Options& options) {
  v1::PlanRequest request;
  v1::PermitSpec& spec = *request.mutable_permit();
  spec.mutable_duration()->set_seconds(options.change.permit_for.count());
  for (const ObjectRef& object : options.change.objects) *spec.add_objects() = operations::ToProto(object);
  spec.set_reason(options.change.reason);
  return Change("permit", std::move(request), options);
}

Outcome LetGo(const Options& options) {
  v1::PlanRequest request;
  v1::LetGoSpec& spec = *request.mutable_let_go();
  spec.set_reason(options.change.reason);
  if (const std::optional<ReleaseKey>& heir = options.change.heir) {
    spec.mutable_to()->set_namespace_(heir->ns);
    spec.mutable_to()->set_name(heir->name);
  }
  return Change("let-go", std::move(request), options);
}

Outcome Delete(const Options& options) {
  const ChangeOptions& flags = options.change;
  v1::PlanRequest request;
  v1::DeleteSpec& spec = *request.mutable_teardown();
  spec.set_skip_unrunnable_hooks(flags.skip_unrunnable_hooks);
  spec.set_abandon_blocked(flags.abandon_blocked);
  spec.set_crds(flags.crds);
  spec.set_namespaces(flags.namespaces);
  spec.set_purge(flags.purge);
  spec.mutable_timeout()->set_seconds(flags.timeout.count());
  for (const ObjectRef& object : flags.objects) *spec.add_confirmed() = operations::ToProto(object);
  spec.set_reason(flags.reason);
  return Change("delete", std::move(request), options);
}

Outcome RestoreRelease(const Options& options) {
  v1::PlanRequest request;
  v1::RestoreSpec& spec = *request.mutable_restore();
  for (const ObjectRef& object : options.change.objects) *spec.add_objects() = operations::ToProto(object);
  spec.set_from_volume(options.change.from_volume);
  spec.set_undo(options.change.undo);
  spec.mutable_timeout()->set_seconds(options.change.timeout.count());
  return Change("restore", std::move(request), options);
}

Outcome EmptyTrash(const Options& options) {
  v1::PlanRequest request;
  v1::EmptyTrashSpec& spec = *request.mutable_empty_trash();
  for (const ObjectRef& object : options.change.objects) *spec.add_objects() = operations::ToProto(object);
  return Change("empty-trash", std::move(request), options);
}

}  // namespace

Outcome RunChange(const std::string& kind, v1::PlanRequest request, const Options& options) {
  return Change(kind, std::move(request), options);
}

void AddConfirmation(Subcommand command, Options& options) {
  command.Switch("-y,--yes", options.change.yes, "Do not ask");
  command.Switch("--dry-run", options.change.dry_run, "Stop after the plan");
  AddExpectPlan(command, options);
}

void AddChanges(Subcommand root, Options& options) {
  ChangeOptions& change = options.change;
  ChartOptions& chart = change.chart;
  const auto add_to = [&](Subcommand parent, const char* name, const Action& action, const char* help) {
    const Subcommand command = parent.Add(name, action, help);
    command.Release(options).Required();
    AddConfirmation(command, options);
    command
        .Text("--idempotency-key", change.idempotency_key, "KEY",
              "A repeat with this key follows the first operation")
        .Utf8();
    return command;
  };
  const auto add = std::bind_front(add_to, root);
  const auto reason = [&](Subcommand command) {
    command.Text("--reason", change.reason, "TEXT", "Why, for the journal").Utf8();
  };
  const auto writer_gone = [&](Subcommand command) {
    command.Switch("--writer-gone", change.writer_gone, "Vouch that no Helm is at work on the release");
  };

  const Subcommand apply = add("apply", Apply, "Install or upgrade a release; no failure uninstalls it");
  apply.Text("CHART", chart.chart, "", "A folder, a .tgz, oci://..., REPO/NAME, or a name in --repo")
      .Name()
      .Required();
  apply.Repeatable("-f,--values", change.values_files, "FILE", "A values file; - is standard input").Short();
  apply.Repeatable("--set", change.set, "KEY=VALUE", "As in Helm").Utf8();
  apply.Repeatable("--set-string", change.set_string, "KEY=VALUE", "As in Helm").Utf8();
  apply.Repeatable("--set-json", change.set_json, "KEY=JSON", "As in Helm").Utf8();
  apply.Repeatable("--set-file", change.set_file, "KEY=FILE", "As in Helm; - is standard input").Utf8();
  apply.Switch("--reuse-values", change.reuse_values,
               "Start from the release's values and its old chart's defaults");
  apply.Switch("--reset-then-reuse-values", change.reset_then_reuse_values,
               "Start from the release's values and the new chart's defaults");
  apply.Switch("--take-ownership", change.take_ownership,
               "Adopt objects that exist and are not the release's");
  apply
      .Text("--version", chart.version, "VERSION",
            "The chart's version or a range; the default is the newest")
      .Utf8();
  apply.Text("--repo", chart.repo, "URL", "The chart's repository").Utf8();
  const Argument username =
      apply.Text("--username", chart.username, "USER", "For the repository or registry");
  apply.Switch("--password-stdin", chart.password_stdin, "Read its password from standard input")
      .Needs(username);
  apply.Text("--ca-file", chart.ca_file, "FILE", "Certificates to trust for the repository or registry");
  apply.Switch("--plain-http", chart.plain_http, "The registry has no TLS");
  apply.Switch("--create-namespace", change.create_namespace, "Create the namespace if it is absent");
  apply.Switch("--rollback-on-failure", change.rollback_on_failure,
               "After a failed upgrade, return to the last good revision");
  apply.Number("--history-max", change.history_max, 1, "How many records Helm keeps (default 10)");

  const Subcommand rollback =
      add("rollback", Rollback, "Return to a good revision, even one that Helm has pruned");
  rollback.Number("REVISION", options.revision, 0, "The default is the last good one before the newest");
  for (const Subcommand command : {apply, rollback}) {
    command.Switch("--wait", change.wait, "Wait until the workloads are ready");
    command.Duration("--timeout", change.timeout, "For each hook, and for the wait (default 5m)");
    command.Switch("--allow-app-version-change", change.allow_app_version_change,
                   "Let a rollback cross app versions");
    command.Switch("--force-conflicts", change.force_conflicts,
                   "Take over fields that other field managers have set (Helm 4)");
    writer_gone(command);
  }

  writer_gone(add("recover", Recover, "Make a stuck release upgradable"));

  const Subcommand permit =
      add("permit", GrantPermit, "Allow an uninstall, or the deletion of some data objects, for a while");
  permit.Duration("--for", change.permit_for, "How long, up to 30d (default 10m)");
  permit.Objects("--object", change.objects, "Cover only this object, not the whole release");
  reason(permit);

  const Subcommand let_go = add("let-go", LetGo, "Remove Helm's records and leave the objects running");
  let_go.OtherRelease("--to", change.heir,
                      "Hand the objects to this release, whose install or upgrade adopts them");
  reason(let_go);

  const Subcommand remove = add("delete", Delete, "Remove a release completely, in a safe order");
  remove.Switch("--skip-unrunnable-hooks", change.skip_unrunnable_hooks,
                "Go on without a hook that cannot run");
  remove.Switch("--abandon-blocked", change.abandon_blocked,
                "Finish past an object whose controller cannot run");
  remove.Switch("--crds", change.crds, "Also delete its CRDs, when no one else uses them");
  remove.Switch("--namespaces", change.namespaces, "Also delete its namespaces, when no one else uses them");
  remove.Duration("--timeout", change.timeout, "For the whole delete (default 5m)");
  remove.Objects("--confirm", change.objects,
                 "Also delete this object, which the plan keeps until it is confirmed");
  remove.Switch("--purge", change.purge, "Erase its volumes now, in place of keeping them in the trash");
  reason(remove);

  const Subcommand restore =
      add("restore", RestoreRelease, "Bring a release back as it was before a loss, with its volumes");
  restore.Objects("--object", change.objects, "Restore only this claim, volume or other object");
  restore
      .Text("--from", change.from_volume, "VOLUME",
            "Undo the loss in which this volume went; the default is the latest")
      .Name();
  restore.Switch("--undo", change.undo, "Go back to before the last restore, finished or not");
  restore.Duration("--timeout", change.timeout, "For the whole restore (default 5m)");

  const Subcommand trash =
      root.Add("trash", ListTrash, "List or empty the trash, which keeps the volumes of deleted claims");
  trash.Release(options);
  trash
      .Add("list", ListTrash,
           "List its volumes, with who deleted them and until when they stay (the default)")
      .Release(options);
  add_to(trash, "empty", EmptyTrash, "Erase a release's volumes in the trash now")
      .Objects("--object", change.objects, "Erase only the volumes of this claim, or this volume");
}

}  // namespace belay::cli
