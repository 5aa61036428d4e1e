#include "agent/api/views.h"

#include "agent/core/consent.h"
#include "agent/core/diagnose.h"
#include "agent/core/engine.h"
#include "agent/operations/action.h"

namespace belay::api {

using operations::ToProto;

namespace {

void AddEngine(const ReleaseSnapshot& snapshot, v1::Release& view) {
  const Desired& desired = snapshot.desired;
  const core::Disagreement disagreement = core::Disagree(snapshot);
  v1::Engine& engine = *view.mutable_engine();
  engine.set_name(desired.engine);
  engine.set_intent(std::string(ToString(desired.intent)));
  engine.set_source(desired.source);
  engine.set_why(desired.why);
  engine.set_chart_version(desired.version);
  engine.set_working(desired.working);
  engine.set_disagreement(disagreement.problem);
  if (disagreement.problem.empty()) return;
  // A failed release needs no mending, and its own remedy is one that the engine's wish rules out.
  const bool sound = view.problem().empty() || view.state() == ToString(core::State::kFailed);
  if (sound && !disagreement.remedy.empty()) view.set_remedy(disagreement.remedy);
  view.set_problem(view.problem().empty() ? disagreement.problem
                                          : view.problem() + ". " + disagreement.problem);
}

}  // namespace

v1::Release Summary(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const core::Diagnosis diagnosis = core::Diagnose(snapshot);
  v1::Release view;
  view.set_namespace_(release.key.ns);
  view.set_name(release.key.name);
  view.set_level(std::string(ToString(release.level)));
  view.set_state(std::string(ToString(diagnosis.state)));
  view.set_problem(diagnosis.problem);
  view.set_remedy(diagnosis.remedy);
  if (!snapshot.desired.engine.empty()) AddEngine(snapshot, view);
  if (release.revisions.empty()) return view;

  const Record& record = (release.Newest() == nullptr ? release.revisions.back() : *release.Newest()).record;
  view.set_revision(record.revision);
  view.set_status(std::string(ToString(record.status)));
  view.set_chart(record.chart);
  view.set_chart_version(record.chart_version);
  view.set_app_version(record.app_version);
  *view.mutable_update_time() = ToProto(record.deployed_at);
  if (const Revision* good = release.LastGood()) view.set_last_good_revision(good->record.revision);
  return view;
}

v1::Release Details(const ReleaseSnapshot& snapshot) {
  v1::Release view = Summary(snapshot);
  for (const DataObject& data : snapshot.release->data) *view.add_data_objects() = ToProto(data.ref);
  for (const Permit& permit : snapshot.permits) {
    if (!core::IsValid(permit, snapshot)) continue;
    v1::Permit& shown = *view.add_permits();
    shown.set_name(permit.name);
    shown.set_reason(permit.reason);
    *shown.mutable_expire_time() = ToProto(permit.expires);
    for (const PermitObject& object : permit.objects)
      *shown.add_objects() = ToProto({"", object.kind, object.ns, object.name});
  }
  return view;
}

v1::Revision View(const Revision& revision) {
  const Record& record = revision.record;
  v1::Revision view;
  view.set_revision(record.revision);
  view.set_status(std::string(ToString(record.status)));
  view.set_presence(std::string(ToString(revision.presence)));
  view.set_good(revision.good);
  view.set_chart(record.chart);
  view.set_chart_version(record.chart_version);
  view.set_app_version(record.app_version);
  view.set_description(revision.fault.empty() ? record.description : revision.fault);
  *view.mutable_update_time() = ToProto(record.deployed_at);
  view.set_incarnation(record.install);
  return view;
}

v1::Event View(const Event& event) {
  v1::Event view;
  *view.mutable_time() = ToProto(event.time);
  view.set_revision(event.revision);
  view.set_kind(event.kind);
  view.set_who(event.who);
  view.set_what(event.what);
  view.set_why(event.why);
  view.set_count(event.count);
  *view.mutable_last_time() = ToProto(std::max(event.time, event.last_time));
  return view;
}

}  // namespace belay::api
