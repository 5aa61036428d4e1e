#include "agent/core/engine.h"

#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/tracked.h"

namespace belay::core {
namespace {

std::string Because(const Desired& desired) { return desired.why.empty() ? "" : ": " + desired.why; }

std::string_view WithoutV(std::string_view version) {
  return version.starts_with('v') ? version.substr(1) : version;
}

}  // namespace

Desired ChooseAnswer(std::vector<Desired> answers) {
  if (answers.empty()) return {};
  constexpr std::array kKeepsMost = {Intent::kWanted,    Intent::kPaused,   Intent::kUnknown,
                                     Intent::kReinstall, Intent::kUnwanted, Intent::kLeft};
  return std::move(*std::ranges::min_element(
      answers, {}, [&](const Desired& answer) { return std::ranges::find(kKeepsMost, answer.intent); }));
}

void DropStaleBinding(Release& release) {
  if (release.binding && release.binding->install != CurrentInstall(release)) release.binding.reset();
}

std::optional<Event> Bind(Release& release, const Desired& desired, Time now) {
  if (desired.engine.empty()) {
    release.binding.reset();
    return std::nullopt;
  }
  if (!release.binding || release.binding->engine != desired.engine) {
    release.binding = {.engine = desired.engine, .install = CurrentInstall(release)};
  }
  Binding& binding = *release.binding;
  if (!desired.memo.empty()) binding.memo = desired.memo;
  if (binding.refused && release.Status() == HelmStatus::kDeployed &&
      release.Newest()->record.revision > binding.refused->revision)
    binding.refused.reset();
  // An outage is no change of mind.
  if (desired.intent == Intent::kUnknown || desired.intent == binding.intent) return std::nullopt;

  binding.intent = desired.intent;
  binding.since = now;
  binding.refused.reset();
  binding.uninstall_tried = binding.uninstall_tried && desired.intent == Intent::kUnwanted;
  const std::string& why = desired.why.empty() ? desired.source : desired.why;
  return Event{now, release.key, 0, event_kind::kEngine, desired.engine, fmt::to_string(desired.intent), why};
}

std::optional<Authority> UnseenEngineRemoval(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Desired& desired = snapshot.desired;
  if (release.HasRecords() || release.removal || release.revisions.empty()) return std::nullopt;
  if (desired.intent == Intent::kLeft && desired.drops_records) {
    return Authority{Authority::Kind::kEngineLeft, desired.why};
  }
  if (desired.intent != Intent::kUnwanted || release.level != Level::kManaged) return std::nullopt;
  return Authority{Authority::Kind::kEngineUnwanted, desired.engine};
}

// An attempt that is still at work began after its process took the lead, and after that process's last
// failure. One clock then stamps all three in order, so skew between machines can hide evidence but not make
// any. Times within one second have no order.
bool EngineWriterGone(const ReleaseSnapshot& snapshot) {
  const Revision* newest = snapshot.release->Newest();
  const EngineWriter& writer = snapshot.desired.writer;
  if (newest == nullptr || writer.wrote.empty()) return false;
  const Record& record = newest->record;
  return (IsPending(record.status) || record.status == HelmStatus::kUninstalling) &&
         writer.wrote == record.resource_version && record.written != Time{} &&
         record.written < std::max(writer.leading_since, writer.failed);
}

Diagnosis Disagree(const ReleaseSnapshot& snapshot) {
  if (std::optional<Hold> hold = FindHold(snapshot))
    return {State::kHeld, std::move(hold->problem), std::move(hold->remedy)};
  if (snapshot.release->tracking) return DiagnoseTracked(snapshot);
  const ReleaseKey& key = snapshot.release->key;
  const Desired& desired = snapshot.desired;
  const std::string& engine = desired.engine;
  const Revision* newest = snapshot.release->Newest();
  if (engine.empty() || newest == nullptr || newest->record.status == HelmStatus::kUninstalled) return {};
  if (desired.intent == Intent::kUnknown)
    return {.problem =
                "belay cannot tell what " + engine + " wants, and holds the release" + Because(desired)};
  if (desired.intent == Intent::kUnwanted || desired.intent == Intent::kReinstall) {
    const bool begun = snapshot.release->removal || desired.intent == Intent::kReinstall;
    return {.problem = engine + " has yet to uninstall it" + Because(desired),
            .remedy = begun ? "" : fmt::format("belay delete {} -n {}", key.name, key.ns)};
  }
  if (desired.intent == Intent::kLeft && desired.successor) {
    return {.problem = fmt::format("{} has left it in place{}", engine, Because(desired)),
            .remedy = fmt::format("belay let-go {} -n {} --to {}", key.name, key.ns, *desired.successor)};
  }
  if (desired.intent != Intent::kWanted || desired.working) return {};
  if (!desired.version.empty() && WithoutV(desired.version) != WithoutV(newest->record.chart_version)) {
    return {.problem = fmt::format("{} wants chart version {}, and revision {} has {}", engine,
                                   desired.version, newest->record.revision, newest->record.chart_version)};
  }
  if (!desired.gave_up) return {};
  return {.problem = engine + " has given up on " + desired.source, .remedy = desired.way_on};
}

Diagnosis Assess(const ReleaseSnapshot& snapshot) {
  Diagnosis own = Diagnose(snapshot);
  if (snapshot.desired.engine.empty()) return own;
  Diagnosis engine = Disagree(snapshot);
  if (engine.problem.empty()) return own;
  if (snapshot.release->tracking) return engine;
  // A failed release needs no mending, and its own remedy is one that the engine's wish rules out.
  const bool sound = own.problem.empty() || own.state == State::kFailed;
  const bool ruled_out = engine.state == State::kHeld && snapshot.desired.intent != Intent::kWanted;
  if (sound && (!engine.remedy.empty() || ruled_out)) own.remedy = engine.remedy;
  own.problem += (own.problem.empty() ? "" : ". ") + engine.problem;
  if (own.state == State::kHealthy) own.state = engine.state;
  return own;
}

Objection EngineObjection(const ReleaseSnapshot& snapshot, Command command, int revision) {
  const Desired& desired = snapshot.desired;
  const Release& release = *snapshot.release;
  if (desired.engine.empty() || desired.intent == Intent::kLeft) return {};
  if (desired.intent == Intent::kUnknown) {
    return {fmt::format("belay cannot tell whether {} will undo this{}.", desired.engine, Because(desired))};
  }
  if (desired.intent == Intent::kPaused) {
    return {fmt::format("{} is paused, and may undo this when {} resumes.", desired.engine, desired.source)};
  }
  const bool removes = command == Command::kDelete || command == Command::kLetGo;
  if (desired.intent == Intent::kUnwanted) {
    if (removes || !release.HasRecords()) return {};
    return {fmt::format("{} wants {} removed{}. Restore it there, or run first: belay let-go {} -n {}",
                        desired.engine, release.key, Because(desired), release.key.name, release.key.ns),
            true};
  }
  if (command == Command::kLetGo) {
    return {fmt::format(
        "{} still wants it, and will install it over its objects, with any generated password made anew.",
        desired.engine)};
  }
  // Applying the present revision again only brings back what the engine put there.
  const Revision* newest = release.Newest();
  if (command == Command::kRollback && newest != nullptr && revision == newest->record.revision) return {};
  return {fmt::format("{} manages {}, and would undo this. {} {} instead, or pause it there", desired.engine,
                      release.key, removes ? "Remove the release from" : "Change", desired.source),
          true};
}

}  // namespace belay::core
