#include "agent/operations/apply/preflight.h"

#include "agent/base/status.h"
#include "agent/core/admit.h"
#include "agent/helm/record.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/apply.h"
#include "agent/runtime/environment.h"
#include "agent/runtime/live_index.h"

namespace belay::operations {
namespace {

constexpr std::size_t kMaxRecordBytes = std::size_t{1} << 20;
constexpr std::size_t kWarnAtPercent = 80;
constexpr std::size_t kHooksNamed = 5;

// Warns of a record near the limit, and refuses one past it.
void CheckSize(std::size_t stored_bytes, v1::Plan& plan) {
  const std::size_t percent = stored_bytes * 100 / kMaxRecordBytes;
  if (percent < kWarnAtPercent) return;
  const std::string text = fmt::format(
      "Helm's record would take about {} KiB, {}% of a Secret's limit of 1 MiB. It holds the chart's files, "
      "the values and the manifest; .helmignore leaves files out.",
      stored_bytes >> 10, percent);
  if (stored_bytes > kMaxRecordBytes) {
    Refuse(plan, Refusal(v1::REASON_RECORD_TOO_LARGE, text));
  } else {
    plan.add_warnings(text);
  }
}

}  // namespace

absl::StatusOr<Content> ReadContent(helm::Secret secret) {
  Content content{.secret = std::move(secret)};
  BELAY_ASSIGN_OR_RETURN(content.record, helm::DecodeRecord(content.secret));
  BELAY_ASSIGN_OR_RETURN(helm::Documents documents, helm::ReadDocuments(content.secret));
  BELAY_ASSIGN_OR_RETURN(content.objects, ReadObjects(documents.manifest, content.secret.ns));
  content.values = std::move(documents.values);
  return content;
}

absl::StatusOr<Content> ReadContent(const Context& context, const Revision& revision) {
  BELAY_ASSIGN_OR_RETURN(helm::Secret copy,
                         context.inventory.ReadCopy(revision.record.release, revision.body_id));
  return ReadContent(std::move(copy));
}

absl::StatusOr<ReleaseSnapshot> Survey(Context& context, const Caller& caller, const ReleaseKey& key) {
  for (const char* verb : {"create", "update"}) {
    BELAY_RETURN_IF_ERROR(Require(context, caller, {verb, "", "secrets", key.ns}));
  }
  BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  if (!context.in_agent())
    BELAY_RETURN_IF_ERROR(
        runtime::ReadLiveData(context.client, *context.discovery.Get(), context.inventory, key.ns));
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  return context.inventory.Get(key);
}

std::vector<ObjectRef> FindMissing(const Context& context, const Caller& caller,
                                   const std::vector<ManifestObject>& objects) {
  const auto catalog = context.discovery.Get();
  std::vector<ObjectRef> missing;
  for (const ManifestObject& object : objects) {
    const auto live = kube::ReadLiveObject(caller.client, *catalog, object.ref);
    if (live.ok() && !*live) missing.push_back(object.ref);
  }
  return missing;
}

absl::Status Preflight(const Context& context, const Caller& caller, const ReleaseSnapshot& snapshot,
                       const Revision* base, const Content& next, v1::Plan& plan) {
  Content before;
  if (base != nullptr) {
    BELAY_ASSIGN_OR_RETURN(before, ReadContent(context, *base));
  }
  const Release& release = *snapshot.release;
  std::map<ObjectRef, v1::ObjectChange*> listed;
  const auto list = [&](const ObjectRef& ref, v1::ObjectChange::Kind kind, const std::string& why) {
    v1::ObjectChange*& change = listed[ref];
    if (change == nullptr) change = plan.add_changes();
    *change->mutable_object() = ToProto(ref);
    change->set_kind(kind);
    change->set_data(IsDataKind(ref) || release.FindData(ref) != nullptr);
    change->set_why(why);
    return change;
  };
  for (const v1::ObjectChange& change : Compare(before.objects, next.objects))
    list(FromProto(change.object()), change.kind(), "")->set_diff(change.diff());

  const auto staying = Filtered(next.record.contents.objects, [&](const ManifestObject& object) {
    return before.objects.contains(object.ref);
  });
  for (const ObjectRef& ref : FindMissing(context, caller, staying)) {
    if (list(ref, v1::ObjectChange::KIND_ADDED, "it is missing from the cluster")->data()) {
      plan.add_warnings(fmt::format("{} is gone. It will be created again, without its data.", ref));
    }
  }
  if (base == nullptr) {
    for (const ObjectRef& ref : FindMissing(context, caller, next.record.contents.crds)) {
      list(ref, v1::ObjectChange::KIND_ADDED, "from the chart's crds/ folder");
    }
  }

  const auto catalog = context.discovery.Get();
  std::vector<core::ObjectRequest> dropped;
  for (const ObjectRef& ref : core::Dropped(release, next.record)) {
    BELAY_ASSIGN_OR_RETURN(const auto live, kube::ReadLiveObject(caller.client, *catalog, ref));
    if (!live) {
      list(ref, v1::ObjectChange::KIND_REMOVED, "it is gone already");
    } else if (live->keep) {
      list(ref, v1::ObjectChange::KIND_KEPT, "it is marked helm.sh/resource-policy=keep")->clear_diff();
    } else {
      dropped.push_back({.object = *live});
      if (IsCrd(ref)) dropped.back().instances = runtime::CountInstances(caller.client, *catalog, ref.name);
      v1::ObjectChange* change = list(ref, v1::ObjectChange::KIND_REMOVED, "");
      if (const auto instances = dropped.back().instances) change->set_instances(*instances);
    }
  }
  for (const ObjectRef& ref : core::Recycled(release, next.record)) {
    BELAY_ASSIGN_OR_RETURN(const auto live, kube::ReadLiveObject(caller.client, *catalog, ref));
    if (live) dropped.push_back({.object = *live});
  }
  const core::Verdict verdict = core::AdmitRevision(snapshot, next.record, dropped);
  if (!verdict.allowed()) Refuse(plan, Refusal(v1::REASON_DATA_AT_RISK, ToString(*verdict.denial)));
  CheckSize(next.record.stored_bytes, plan);
  return absl::OkStatus();
}

std::string ChartOf(const Record& record) { return record.chart + "-" + record.chart_version; }

std::string DescribeHooks(const Record& record, const std::string& event) {
  std::vector<ObjectRef> refs;
  for (const Hook& hook : record.contents.hooks) {
    if (hook.Serves("pre-" + event) || hook.Serves("post-" + event)) refs.push_back(hook.object.ref);
  }
  if (refs.empty()) return "";
  return fmt::format("with the hook{} {}", refs.size() == 1 ? "" : "s", NameSome(refs, kHooksNamed));
}

absl::StatusOr<v1::DiffRevisionsResponse> DiffRevisions(Context& context, const Caller& caller,
                                                        const v1::DiffRevisionsRequest& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, ReadKnown(context, key));
  const Release& release = *snapshot.release;
  BELAY_ASSIGN_OR_RETURN(const Tenancy tenancy, TenancyOf(context, caller, release));
  const auto read = [&](int number) -> absl::StatusOr<Content> {
    const Revision* revision = release.Find(number);
    if (revision != nullptr && !revision->body_id.empty() && tenancy.Shows(*revision))
      return ReadContent(context, *revision);
    return NotFound("revision {} of {} is not in the journal", number, release.key);
  };
  if (release.revisions.empty()) return read(request.from_revision()).status();
  const Revision& newest = *release.NewestKnown();
  v1::DiffRevisionsResponse response;
  response.set_from_revision(request.from_revision());
  response.set_to_revision(request.to_revision() == 0 ? newest.record.revision : request.to_revision());
  BELAY_ASSIGN_OR_RETURN(const Content from, read(response.from_revision()));
  BELAY_ASSIGN_OR_RETURN(const Content to, read(response.to_revision()));
  for (v1::ObjectChange& change : Compare(from.objects, to.objects, request.show_secrets())) {
    const ObjectRef ref = FromProto(change.object());
    if (release.FindData(ref) != nullptr) change.set_data(true);
    if (change.kind() == v1::ObjectChange::KIND_REMOVED) {
      const ManifestObject* listed = from.record.contents.FindObject(ref);
      if (listed != nullptr && listed->keep) change.set_kind(v1::ObjectChange::KIND_KEPT);
    }
    *response.add_changes() = std::move(change);
  }
  return response;
}

}  // namespace belay::operations
