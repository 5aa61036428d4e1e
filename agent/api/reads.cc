#include "agent/api/reads.h"

#include "agent/api/notices.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/consent.h"
#include "agent/core/diagnose.h"
#include "agent/core/engine.h"
#include "agent/core/holds.h"
#include "agent/core/left_data.h"
#include "agent/core/restore.h"
#include "agent/kube/watch.h"
#include "agent/model/containers.h"
#include "agent/operations/action.h"
#include "agent/operations/restore/trash_view.h"
#include "agent/operations/storage_provider.h"
#include "agent/operations/teardown/teardown.h"
#include "agent/runtime/missing_objects.h"

namespace belay::api {
namespace {

using operations::ToProto;

constexpr int kMaxPageSize = 1000;

void AddEngine(const ReleaseSnapshot& snapshot, v1::Release& view) {
  const Desired& desired = snapshot.desired;
  v1::Engine& engine = *view.mutable_engine();
  engine.set_name(desired.engine);
  engine.set_intent(std::string(ToString(desired.intent)));
  engine.set_source(desired.source);
  engine.set_why(desired.why);
  engine.set_chart_version(desired.version);
  engine.set_working(desired.working);
  engine.set_disagreement(core::Disagree(snapshot).problem);
  if (const std::optional<core::Hold> hold = core::FindHold(snapshot))
    *engine.mutable_hold_time() = ToProto(hold->since);
}

// The fields that a v1::Release and a v1::Revision share.
void AddRecord(const Record& record, auto& view) {
  view.set_revision(record.revision);
  view.set_status(std::string(ToString(record.status)));
  view.set_chart(record.chart);
  view.set_chart_version(record.chart_version);
  view.set_app_version(record.app_version);
  *view.mutable_update_time() = ToProto(record.deployed_at);
}

v1::Release Summary(const Context& context, const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const core::Diagnosis diagnosis = Assess(context, snapshot);
  v1::Release view;
  view.set_namespace_(release.key.ns);
  view.set_name(release.key.name);
  view.set_level(std::string(ToString(release.level)));
  view.set_state(std::string(ToString(diagnosis.state)));
  view.set_problem(diagnosis.problem);
  view.set_remedy(diagnosis.remedy);
  if (!snapshot.desired.engine.empty()) AddEngine(snapshot, view);
  if (release.revisions.empty()) return view;

  AddRecord(release.NewestKnown()->record, view);
  view.set_target_namespace(release.NewestKnown()->record.target_ns);
  if (const Revision* good = release.LastGood()) view.set_last_good_revision(good->record.revision);
  return view;
}

// With its data objects and valid permits.
v1::Release Details(const Context& context, const ReleaseSnapshot& snapshot) {
  v1::Release view = Summary(context, snapshot);
  for (const DataObject& data : snapshot.release->ledger.data) {
    if (!data.IsGuarded() || !data.MayExist()) continue;
    *view.add_data_objects() = ToProto(data.ref);
    const ObjectRef volume{"", "PersistentVolume", "", data.volume};
    if (!volume.name.empty() && snapshot.release->FindData(volume) == nullptr)
      *view.add_data_objects() = ToProto(volume);
  }
  if (view.state() == ToString(core::State::kDegraded)) {
    for (const ObjectRef& ref : snapshot.release->ledger.missing) *view.add_missing_objects() = ToProto(ref);
  }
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
  v1::Revision view;
  AddRecord(revision.record, view);
  view.set_presence(std::string(ToString(revision.presence)));
  view.set_good(revision.good);
  view.set_description(revision.fault.empty() ? revision.record.description : revision.fault);
  view.set_incarnation(revision.record.install);
  return view;
}

v1::Event View(const Event& event) {
  v1::Event view;
  *view.mutable_time() = ToProto(event.time);
  view.set_revision(event.revision);
  view.set_kind(event.kind);
  view.set_who(event.who);
  view.set_what(event.what);
  view.set_why(WhyOf(event));
  view.set_count(event.count);
  *view.mutable_last_time() = ToProto(std::max(event.time, event.last_time));
  return view;
}

absl::Status CheckFilters(const v1::ListReleasesRequest& request) {
  for (const std::string& word : request.states()) {
    if (!ParseEnum(word, core::kStates.back())) return InvalidArgument("there is no state {:.100}", word);
  }
  for (const std::string& word : request.levels()) {
    if (!ParseLevel(word)) return absl::InvalidArgumentError("there is no level " + word.substr(0, 100));
  }
  if (request.page_size() < 0) return InvalidArgument("the page size is negative");
  if (!request.page_token().empty() && request.page_token().find('/') == std::string::npos)
    return InvalidArgument("the page token is not one that belay gave");
  return absl::OkStatus();
}

bool HasStateOf(const v1::ListReleasesRequest& request, const v1::Release& view) {
  if (request.states().empty()) return !IsPast(view);
  return Contains(request.states(), view.state()) ||
         (view.state() == "let-go" && Contains(request.states(), "removed"));
}

// A local journal sees no uninstall, so it cannot tell a release that was removed from one that was lost.
bool IsListed(const Context& context, const Release& release) {
  return context.in_agent() ? release.IsKnown() : release.HasRecords() || release.removal;
}

}  // namespace

absl::Status Visibility::Open(const std::string& ns) {
  scope_ = ns;
  if (ns.empty()) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(Require(context_, caller_, operations::ReadRight(ns)));
  asked_ = Now();
  answers_ = {{ns, true}};
  return absl::OkStatus();
}

absl::StatusOr<bool> Visibility::Allows(const std::string& ns) {
  if (!scope_.empty() && ns != scope_) return false;
  BELAY_ASSIGN_OR_RETURN(const bool whole_scope, MayRead(scope_));
  return whole_scope ? true : MayRead(ns);
}

absl::StatusOr<bool> Visibility::MayRead(const std::string& ns) {
  if (Now() - asked_ > std::chrono::minutes(1)) {
    answers_.clear();
    asked_ = Now();
  }
  if (!answers_.contains(ns)) {
    absl::Status status = Require(context_, caller_, operations::ReadRight(ns));
    if (!status.ok() && !absl::IsPermissionDenied(status)) return status;
    answers_[ns] = status.ok();
  }
  return answers_[ns];
}

absl::StatusOr<bool> Visibility::Shows(const Release& release) {
  BELAY_ASSIGN_OR_RETURN(const bool allowed, Allows(release.key.ns));
  const std::shared_ptr<const LiveData> live = context_.inventory.live_data();
  const NamespaceData* home = live->In(release.key.ns);
  if (!allowed || home == nullptr || operations::Tenancy{home->uid}.Shows(release)) return allowed;
  return MayRead("");
}

core::Diagnosis Assess(const Context& context, const ReleaseSnapshot& snapshot) {
  core::Diagnosis found = core::Assess(snapshot);
  if (found.state == core::State::kDegraded)
    return core::InAnothersTrash(*snapshot.release, *context.inventory.AllKnown()).value_or(found);
  if (!core::HasEnded(found.state) || !found.problem.empty()) return found;
  const std::vector<ObjectRef> guarded = core::DataStillGuarded(snapshot);
  if (guarded.empty()) return found;
  // The successor's name is on the objects, which this release's readers can see.
  const auto all = context.inventory.AllKnown();
  const auto* successor = FindIf(*all, [&](const auto& other) { return core::HasTakenUp(*other, guarded); });
  return core::DiagnoseLeftData(*snapshot.release, guarded,
                                successor == nullptr ? nullptr : successor->get());
}

bool IsPast(const v1::Release& view) {
  return (view.state() == "removed" || view.state() == "let-go") && view.problem().empty();
}

absl::Status ReadNamespace(Context& context, const std::string& ns) {
  if (context.in_agent()) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(context.inventory.RefreshNamespace(ns));
  BELAY_RETURN_IF_ERROR(RefreshLedgers(context, ns));
  runtime::FindMissingObjects(context.client, *context.discovery.Get(), context.inventory, ns).IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<v1::ListReleasesResponse> ListReleases(Context& context, const Caller& caller,
                                                      const v1::ListReleasesRequest& request) {
  BELAY_RETURN_IF_ERROR(CheckFilters(request));
  Visibility visibility(context, caller);
  BELAY_RETURN_IF_ERROR(visibility.Open(request.namespace_()));
  const std::string& token = request.page_token();
  if (token.empty()) BELAY_RETURN_IF_ERROR(ReadNamespace(context, request.namespace_()));

  const ReleaseKey after{token.substr(0, token.find('/')), token.substr(token.find('/') + 1)};
  const int page_size = request.page_size() == 0 ? kMaxPageSize : std::min(request.page_size(), kMaxPageSize);
  v1::ListReleasesResponse response;
  response.set_notice(StatusNotice(context));
  for (const auto known = context.inventory.AllKnown(); const auto& release : *known) {
    if (release->key <= after || !IsListed(context, *release)) continue;
    BELAY_ASSIGN_OR_RETURN(const bool allowed, visibility.Shows(*release));
    if (!allowed) continue;
    v1::Release view = Summary(context, context.inventory.Get(release->key));
    if (!HasStateOf(request, view) ||
        (!request.levels().empty() && !Contains(request.levels(), view.level())))
      continue;
    if (response.releases_size() == page_size) {
      const v1::Release& last = response.releases(page_size - 1);
      response.set_next_page_token(last.namespace_() + "/" + last.name());
      break;
    }
    *response.add_releases() = std::move(view);
  }
  return response;
}

absl::StatusOr<v1::GetReleaseResponse> GetRelease(Context& context, const Caller& caller,
                                                  const v1::GetReleaseRequest& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  BELAY_ASSIGN_OR_RETURN(ReleaseSnapshot snapshot, ReadKnown(context, key));
  BELAY_RETURN_IF_ERROR(RefreshLedgers(context, key.ns));
  BELAY_RETURN_IF_ERROR(CheckObjects(context, key));
  snapshot.release = context.inventory.Known(key);
  v1::GetReleaseResponse response;
  v1::Release& view = *response.mutable_release() = Details(context, snapshot);
  if (const auto volumes = FindDependentVolumes(context, caller, key); volumes.ok())
    view.mutable_dependent_volumes()->Add(volumes->begin(), volumes->end());
  if (!snapshot.release->trash.volumes.empty()) {
    for (const core::TrashItem& item :
         operations::ReadTrash(context, caller, key).value_or(std::vector<core::TrashItem>()))
      *view.add_trash() = operations::ToProto(context, item);
  }
  if (view.state() != "removed" || snapshot.release->tracking || !view.remedy().empty()) return response;

  const auto leftovers = operations::FindLeftovers(context, caller, key);
  if (!leftovers.ok())
    view.set_problem("cannot look for what the uninstall left: " + Message(leftovers.status()));
  for (const ObjectRef& ref : leftovers.value_or(std::vector<ObjectRef>()))
    *view.add_leftovers() = ToProto(ref);
  if (core::IsPartlyRestored(*snapshot.release)) {
    view.set_problem("it was uninstalled, and a part of it has been restored since");
    view.set_remedy(core::RestoreCommand(key));
  } else if (!view.leftovers().empty()) {
    view.set_problem("its uninstall left objects behind");
    view.set_remedy(fmt::format("belay delete {} -n {}", key.name, key.ns));
  }
  return response;
}

absl::StatusOr<v1::ListTrashResponse> ListTrash(Context& context, const Caller& caller,
                                                const v1::ListTrashRequest& request) {
  BELAY_RETURN_IF_ERROR(Visibility(context, caller).Open(request.namespace_()));
  BELAY_ASSIGN_OR_RETURN(const auto items,
                         operations::ReadTrash(context, caller, {request.namespace_(), request.name()}));
  v1::ListTrashResponse response;
  for (const core::TrashItem& item : items) *response.add_volumes() = operations::ToProto(context, item);
  return response;
}

absl::StatusOr<v1::GetHistoryResponse> GetHistory(Context& context, const Caller& caller,
                                                  const v1::GetHistoryRequest& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, ReadKnown(context, key));
  BELAY_ASSIGN_OR_RETURN(const std::vector<Event> events, context.journal.ReadEvents(key));
  // A hook's log is its Pod's, and takes the same right.
  const bool shows_logs = FindBy(events, &Event::kind, event_kind::kHookLog) == nullptr ||
                          Require(context, caller, {"get", "", "pods/log", key.ns}).ok();
  v1::GetHistoryResponse response;
  response.set_notice(LostJournalNotice(context));
  BELAY_ASSIGN_OR_RETURN(const operations::Tenancy tenancy, TenancyOf(context, caller, *snapshot.release));
  for (const Revision& revision : snapshot.release->revisions) {
    if (tenancy.Shows(revision)) *response.add_revisions() = View(revision);
  }
  for (const Event& event : events) {
    if (event.time >= tenancy.since && (shows_logs || event.kind != event_kind::kHookLog))
      *response.add_events() = View(event);
  }
  return response;
}

absl::Status WatchReleases(Context& context, const Caller& caller, const std::string& ns,
                           const std::function<void(v1::Release)>& send,
                           const std::function<bool()>& cancelled) {
  Visibility visibility(context, caller);
  BELAY_RETURN_IF_ERROR(visibility.Open(ns));
  std::optional<kube::Watcher> records;
  if (!context.in_agent()) {
    BELAY_RETURN_IF_ERROR(context.inventory.RefreshNamespace(ns));
    const auto refresh = [&](const auto&...) { context.inventory.RefreshNamespace(ns).IgnoreError(); };
    records.emplace(context.client, runtime::Secrets(ns),
                    kube::ListOptions{.label_selector = runtime::kRecordSelector, .metadata_only = true},
                    kube::WatchHandlers{.on_list = refresh, .on_event = refresh});
  }

  Mutex mutex;
  Condition changed;
  std::set<ReleaseKey> dirty = {ReleaseKey{}};
  const auto subscription = context.inventory.Subscribe([&](const ReleaseKey& key) {
    const MutexLock lock(mutex);
    dirty.insert(key);
    changed.NotifyAll();
  });
  std::map<ReleaseKey, std::string> sent;
  while (!cancelled()) {
    std::set<ReleaseKey> keys;
    {
      const MutexLock lock(mutex);
      changed.Wait(mutex, [&] { return !dirty.empty(); }, Clock::now() + std::chrono::milliseconds(500));
      keys.swap(dirty);
    }
    if (keys.erase(ReleaseKey{}) > 0) {
      for (const auto known = context.inventory.AllKnown(); const auto& release : *known)
        keys.insert(release->key);
    }
    for (const ReleaseKey& key : keys) {
      const ReleaseSnapshot snapshot = context.inventory.Get(key);
      BELAY_ASSIGN_OR_RETURN(const bool allowed, visibility.Shows(*snapshot.release));
      if (!allowed) continue;
      v1::Release view = Summary(context, snapshot);
      if (!sent.contains(key) && (IsPast(view) || !IsListed(context, *snapshot.release))) continue;
      const std::string bytes = view.SerializeAsString();
      if (std::exchange(sent[key], bytes) != bytes) send(std::move(view));
    }
  }
  return absl::CancelledError("the watch was ended");
}

}  // namespace belay::api
