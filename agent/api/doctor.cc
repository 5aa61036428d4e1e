// The checks behind `belay doctor`.
#include <absl/strings/ascii.h>

#include "agent/admission/manifests.h"
#include "agent/admission/setup.h"
#include "agent/api/backups.h"
#include "agent/api/endpoint.h"
#include "agent/api/permits.h"
#include "agent/api/reads.h"
#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/kube/lease.h"
#include "agent/operations/teardown/teardown.h"
#include "agent/runtime/missing_objects.h"
#include "agent/trash/controller.h"

namespace belay::api {
namespace {

constexpr auto kOk = v1::Finding::SEVERITY_OK;
constexpr auto kWarning = v1::Finding::SEVERITY_WARNING;
constexpr auto kProblem = v1::Finding::SEVERITY_PROBLEM;

std::string Advice(const core::Diagnosis& found) {
  return found.remedy.empty() ? "" : ". Run: " + found.remedy;
}

class Doctor {
 public:
  Doctor(Context& context, const Caller& caller, const v1::DiagnoseRequest& request)
      : context_(context), caller_(caller), request_(request) {}

  v1::DiagnoseResponse Examine() && {
    const absl::StatusOr<kube::Version> version = kube::ServerVersion(context_.client);
    if (!version.ok()) {
      Add("kubernetes", kProblem, Message(version.status()));
      return std::move(response_);
    }
    if (!CheckAccess()) return std::move(response_);
    const bool has_policy = version->minor >= admission::kFirstMinorWithPolicy;
    Add("kubernetes", has_policy ? kOk : kWarning,
        has_policy
            ? version->text
            : version->text + " has no admission policies, so nothing is guarded while the agent is down");
    CheckHelm();
    CheckGuard(has_policy);
    CheckJournal();
    for (const v1::Finding& finding : DiagnoseBackups(context_, caller_)) *response_.add_findings() = finding;
    CheckTrash();
    CheckSelf();
    ReadNamespace(context_, request_.namespace_()).IgnoreError();
    CheckEngines();
    CheckReleases();
    CheckUnguarded();
    for (const v1::Finding& finding : DiagnoseRules(context_, caller_, request_))
      *response_.add_findings() = finding;
    const auto blockers = operations::FindBlockers(context_, caller_, request_.namespace_(), request_.name());
    if (!blockers.ok()) Add("blocker", kWarning, "cannot look for blockers: " + Message(blockers.status()));
    for (const v1::Finding& blocker : blockers.value_or(std::vector<v1::Finding>()))
      *response_.add_findings() = blocker;
    return std::move(response_);
  }

 private:
  void Add(const std::string& check, v1::Finding::Severity severity, const std::string& message) {
    *response_.add_findings() = operations::FindingOf(check, severity, message);
  }

  bool CheckAccess() {
    const std::string& ns = request_.namespace_();
    if (const absl::Status read = Require(context_, caller_, operations::ReadRight(ns)); !read.ok()) {
      Add("access", kProblem, Message(read));
      return false;
    }
    absl::Status change = Require(context_, caller_, {"update", "", "secrets", ns});
    change.Update(Require(context_, caller_, {"create", "belay.dev", "deletepermits", ns}));
    Add("access", change.ok() ? kOk : kWarning,
        change.ok() ? caller_.name + " may read, recover and permit" : Message(change));
    return true;
  }

  void CheckHelm() {
    const auto helm =
        Run({.argv = {context_.helm, "version", "--short"}, .timeout = std::chrono::seconds(10)});
    const std::string version(absl::StripAsciiWhitespace(helm.ok() ? helm->out : ""));
    if (version.starts_with("v3.") || version.starts_with("v4.")) {
      Add("helm", kOk, version);
    } else {
      Add("helm", kWarning,
          "apply and rollback need Helm 3 or 4: " +
              (helm.ok() ? "found " + version : Message(helm.status())));
    }
  }

  void CheckLayer(const std::string& layer, const absl::StatusOr<std::optional<std::string>>& probe,
                  bool expected) {
    if (probe.ok() && *probe) {
      Add(layer, kOk, "it refused a dry-run request");
    } else if (probe.ok() || absl::IsNotFound(probe.status())) {
      Add(layer, expected ? kProblem : kWarning, "it is not in force");
    } else {
      Add(layer, kWarning, "cannot test it: " + Message(probe.status()));
    }
  }

  void CheckGuard(bool has_policy) {
    const auto lease = kube::ReadLease(context_.client, kSystemNamespace, kLeaseName);
    const bool audit = lease.ok() && lease->annotations.contains(kAuditAnnotation);
    const auto policy = has_policy ? admission::ProbePolicy(context_.client) : std::optional<std::string>();
    // The webhook answers its probe even while it lets everything pass.
    const bool broken_glass = !audit && (context_.in_agent() ? !context_.inventory.enforcing()
                                                             : has_policy && policy.ok() && !*policy);
    enforcing_ = !audit && !broken_glass;
    if (context_.in_agent()) {
      Add("agent", enforcing_ ? kOk : kWarning,
          enforcing_ ? "it is running"
                     : fmt::format("it is {}, and refuses and repairs nothing",
                                   audit ? "in audit mode" : "switched off by break-glass"));
    } else {
      Add("agent", lease.ok() ? kProblem : kWarning,
          lease.ok() ? "it is installed, and does not answer" : "none is installed");
    }
    if (has_policy) CheckLayer("floor", policy, lease.ok() && !audit);
    if (context_.policy_gaps) CheckPolicyGaps(context_.policy_gaps());
    if (const auto webhook = admission::ProbeWebhook(context_.client);
        enforcing_ || !webhook.value_or(std::nullopt)) {
      CheckLayer("webhook", webhook, lease.ok());
    } else if (audit) {
      Add("webhook", kWarning, "it answers, and in audit mode only reports what it would refuse");
    } else {
      Add("webhook", kProblem,
          "it refuses nothing, because the ValidatingAdmissionPolicyBinding belay was deleted. To switch the "
          "guard on "
          "again, restart the agent: kubectl rollout restart deployment/belay -n belay-system");
    }
    if (context_.autopilot) {
      Add("webhook", kWarning,
          "in Autopilot mode it is not shown volumes, nor what hooks create. So a claim that a hook's Job "
          "makes is "
          "neither guarded nor kept in the trash, and a delete leaves what hooks made. The admission policy "
          "alone "
          "guards volumes, and takes only a permit for the whole release");
    }
  }

  // A caller learns no names from other namespaces.
  void CheckPolicyGaps(const core::PolicyGaps& gaps) {
    if (!gaps.write_error.empty())
      Add("floor", kProblem,
          "it cannot be updated, so it misses new releases and permits: " + gaps.write_error);
    int elsewhere = 0;
    for (const auto& [key, count] : gaps.left_out) {
      if (!request_.namespace_().empty() && key.ns != request_.namespace_()) {
        ++elsewhere;
        continue;
      }
      Add("floor", kProblem,
          fmt::format("its parameter is full: {} entries of {} are left to the webhook alone", count, key));
    }
    if (elsewhere > 0)
      Add("floor", kWarning,
          "its parameter is too full for releases in other namespaces. Run: belay doctor -A");
  }

  void CheckTrash() {
    const trash::Controller* controller = context_.trash;
    if (controller == nullptr || !controller->enabled()) {
      const bool holds = trash::ProbeHold(context_.client).value_or(false);
      return Add("trash", kWarning,
                 holds ? "no agent keeps it, so held volumes pile up and nothing expires. See: belay trash -A"
                       : "it is off, so a volume is erased with its claim");
    }
    const absl::Status in_force = controller->InForce();
    const telemetry::TrashSamples samples = controller->Sample();
    Add("trash", in_force.ok() ? kOk : kProblem,
        in_force.ok() ? "its hold refused a dry-run request" : Message(in_force));
    if (samples.held > 0)
      Add("trash", kWarning,
          fmt::format(
              "only the hold keeps {} volumes, which slows the binding of others. See: belay trash -A",
              samples.held));
    if (samples.stuck > 0) {
      Add("trash", kWarning,
          fmt::format("{} volumes do not expire, or are freed and not erased yet. See: belay trash -A; "
                      "kubectl get pv -l belay.dev/trash=freed",
                      samples.stuck));
    }
  }

  void CheckSelf() {
    if (context_.trash == nullptr) return;
    if (!enforcing_) return Add("self", kWarning, "the guard is off, so removing belay needs no permit");
    const auto all = context_.inventory.AllKnown();
    const auto* own = FindIf(
        *all, [](const auto& release) { return core::IsOwnRelease(*release) && release->IsInstalled(); });
    if (own != nullptr && (*own)->level == Level::kProtected)
      return Add("self", kOk, "removing belay needs a permit");
    if (!context_.trash->options().protect_self)
      return Add("self", kWarning,
                 "protectSelf is off, so a script can remove belay first and then everything else");
    Add("self", own != nullptr ? kOk : kWarning,
        own != nullptr ? "removing belay needs a permit once there is data to guard"
                       : "protectSelf is on, but belay has no Helm release in belay-system to guard");
  }

  void CheckJournal() {
    if (!context_.inventory.saved()) {
      Add("journal", kProblem, "it cannot be written, so no permit counts; see the agent's log");
    } else if (!Require(context_, caller_, operations::ReadRight("")).ok() && context_.in_agent()) {
      Add("journal", kOk, "it has every change");
    } else if (const auto report = context_.journal.Verify(); !report.ok()) {
      Add("journal", kProblem, Message(report.status()));
    } else if (!report->problems.empty()) {
      Add("journal", kProblem, report->problems.front() + "; run: belay journal verify");
    } else {
      Add("journal", kOk,
          fmt::format("{} releases and {} revisions verified", report->releases, report->revisions));
    }
  }

  // Those that were asked about, and that the caller may know of.
  std::vector<ReleaseKey> Subjects() {
    const std::string& name = request_.name();
    std::vector<ReleaseKey> keys;
    Visibility visibility(context_, caller_);
    if (!visibility.Open(request_.namespace_()).ok()) return keys;
    for (const auto known = context_.inventory.AllKnown(); const auto& release : *known) {
      if ((name.empty() || release->key.name == name) && visibility.Shows(*release).value_or(false))
        keys.push_back(release->key);
    }
    return keys;
  }

  void CheckEngines() {
    runtime::Inventory& inventory = context_.inventory;
    for (const runtime::EngineHealth& health : inventory.engines().health()) {
      if (!health.fault.empty()) {
        Add("engine", kWarning,
            fmt::format("what {} wants is unknown, so its releases are held: {}", health.engine,
                        health.fault));
      } else if (!health.place.empty()) {
        Add("engine", kOk, fmt::format("{}, through {}", health.engine, health.place));
      }
    }
    for (const ReleaseKey& key : Subjects()) {
      const core::Diagnosis held = core::Disagree(inventory.Get(key));
      if (held.state == core::State::kHeld || !held.remedy.empty())
        Add("engine", kWarning, fmt::format("{}: {}{}", key, held.problem, Advice(held)));
    }
  }

  void CheckReleases() {
    const std::string& ns = request_.namespace_();
    if (context_.in_agent() && context_.discovery.Refresh().ok())
      runtime::FindMissingObjects(context_.client, *context_.discovery.Get(), context_.inventory, ns)
          .IgnoreError();
    for (const ReleaseKey& key : Subjects()) {
      if (!request_.name().empty() || !context_.inventory.Known(key)->ledger.missing.empty())
        CheckObjects(context_, key).IgnoreError();
      const core::Diagnosis found = Assess(context_, context_.inventory.Get(key));
      if (found.state == core::State::kDegraded)
        Add("release", kProblem, fmt::format("{} is degraded: {}{}", key, found.problem, Advice(found)));
      if (core::HasEnded(found.state) && !found.remedy.empty())
        Add("release", kWarning, fmt::format("{}: {}{}", key, found.problem, Advice(found)));
    }
  }

  void CheckUnguarded() {
    const auto found = FindUnguarded(context_, caller_, request_.namespace_());
    if (!found.ok()) return Add("unguarded", kWarning, "cannot look: " + Message(found.status()));
    for (const v1::Unguarded& each : *found) {
      if (request_.name().empty() || each.name() == "release " + request_.name())
        Add("unguarded", kWarning,
            fmt::format("{} in namespace {}: {}", each.name(), each.namespace_(), each.why()));
    }
  }

  Context& context_;
  const Caller& caller_;
  const v1::DiagnoseRequest& request_;
  v1::DiagnoseResponse response_;
  bool enforcing_ = false;  // Set by CheckGuard.
};

}  // namespace

v1::DiagnoseResponse Diagnose(Context& context, const Caller& caller, const v1::DiagnoseRequest& request) {
  return Doctor(context, caller, request).Examine();
}

}  // namespace belay::api
