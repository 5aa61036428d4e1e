#include "adapters/argocd/adapter.h"

#include "adapters/argocd/marks.h"
#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/core/tracked.h"
#include "agent/helm/manifest.h"
#include "agent/kube/object.h"

namespace belay::adapters::argocd {
namespace {

// Past this, a revision's copy has only the names of the remaining objects.
constexpr std::size_t kMaxManifestBytes = std::size_t{16} << 20;
constexpr std::size_t kMaxVersions = 4;

// What was applied. Server-side apply leaves no note of that, so the object stands in, less what the server
// adds.
json Applied(json object) {
  if (const auto noted = ParseJson(kube::Annotation(object, kube::kLastApplied));
      noted.ok() && noted->is_object() && At(*noted, "/kind") == At(object, "/kind")) {
    return *noted;
  }
  object.erase("status");
  json& metadata = object["metadata"];
  for (const char* field :
       {"creationTimestamp", "finalizers", "generation", "managedFields", "resourceVersion", "uid"})
    metadata.erase(field);
  if (metadata.contains("annotations")) metadata["annotations"].erase(kube::kLastApplied);
  return object;
}

json Named(const json& object) {
  json named = {{"apiVersion", At(object, "/apiVersion")}, {"kind", At(object, "/kind")}};
  for (const char* field : {"name", "namespace"})
    named["metadata"][field] = At(object["metadata"], std::string("/") + field);
  return named;
}

class LiveReader {
 public:
  LiveReader(const kube::Client& client, kube::DiscoveryCache& discovery, const Tracking& tracking)
      : client_(client), discovery_(discovery), tracking_(tracking) {}

  // Null when the object is absent, someone else's, or cannot be read for good.
  absl::StatusOr<json> Get(const ObjectRef& ref) {
    if (discovery_.Get()->Find(ref.group_kind()) == nullptr && !std::exchange(refreshed_, true))
      BELAY_RETURN_IF_ERROR(discovery_.Refresh());
    const std::shared_ptr<const Catalog> catalog = discovery_.Get();
    const Resource* resource = catalog->Find(ref.group_kind());
    if (resource == nullptr) return json();
    absl::StatusOr<json> object = client_.Get(kube::TargetFor(*resource, ref));
    // A custom kind's conversion webhook may be down for long, and must not keep the rest from being guarded.
    const bool passing = absl::IsUnavailable(object.status()) && ref.group.find('.') == std::string::npos;
    if (passing || absl::IsCancelled(object.status())) return object;
    if (!object.ok() || (!IsCrd(ref) && !ReadMarks(tracking_, *object, ref.group_kind()).own)) return json();
    return object;
  }

 private:
  const kube::Client& client_;
  kube::DiscoveryCache& discovery_;
  const Tracking& tracking_;
  bool refreshed_ = false;
};

absl::Status Sight(LiveReader& reader, const Release& release, Observation& seen) {
  for (ManifestObject& listed : seen.tracking.objects) {
    const ObjectRef& ref = listed.ref;
    if (ref.ns.empty() || (!IsStatefulSet(ref) && !IsClaim(ref) && release.FindData(ref) == nullptr))
      continue;
    BELAY_ASSIGN_OR_RETURN(const json object, reader.Get(ref));
    listed.has_claim_templates = IsStatefulSet(ref) && !At(object, "/spec/volumeClaimTemplates").empty();
    if (!object.is_null() && (listed.has_claim_templates || !IsStatefulSet(ref)))
      seen.sightings.push_back({ref, Text(object, "/metadata/uid")});
  }
  return absl::OkStatus();
}

absl::StatusOr<runtime::SyncCopy> Copy(LiveReader& reader, const Application& application, Record& record) {
  runtime::SyncCopy copy{.source = ParseJson(application.sync->source).value_or(json::object())};
  std::set<std::string> versions;
  for (const Listed& listed : application.listed) {
    if (listed.extra && application.sync->compared) continue;
    BELAY_ASSIGN_OR_RETURN(const json object, reader.Get(listed.object.ref));
    if (object.is_null() || !Text(object, "/metadata/deletionTimestamp").empty()) continue;
    record.contents.objects.push_back(listed.object);
    const std::string version = kube::Label(object, "app.kubernetes.io/version");
    if (!version.empty()) versions.insert(version);
    const json kept = copy.manifest.size() < kMaxManifestBytes ? Applied(object) : Named(object);
    copy.manifest += fmt::format("---\n{}\n", helm::ToYamlText(kept));
  }
  record.app_version = fmt::to_string(fmt::join(versions, "+"));
  if (versions.size() > kMaxVersions)
    record.app_version = "mixed-" + Sha256Hex(record.app_version).substr(0, 8);
  record.digest = Sha256Hex(copy.manifest);
  return copy;
}

}  // namespace

absl::StatusOr<runtime::Tracker::Reading> ReadLive(const kube::Client& client,
                                                   kube::DiscoveryCache& discovery, const Release& release,
                                                   const Application& application, Tracking tracking,
                                                   bool with_sync) {
  // Argo CD's list empties when it cannot read the cluster, and a removal needs to know all that there was.
  const bool same = release.tracking && release.tracking->install == tracking.install;
  if (same && (application.deleting || tracking.objects.empty())) {
    std::set<ObjectRef> listed;
    for (const ManifestObject& object : tracking.objects) listed.insert(object.ref);
    for (const ManifestObject& object : release.tracking->objects) {
      if (!listed.contains(object.ref)) tracking.objects.push_back(object);
    }
  }
  runtime::Tracker::Reading reading{
      .observation = {.tracking = std::move(tracking), .remembered = application.history}};
  Observation& seen = reading.observation;
  LiveReader reader(client, discovery, seen.tracking);
  BELAY_RETURN_IF_ERROR(Sight(reader, release, seen));
  if (!with_sync || !application.sync || application.deleting) return reading;

  const Sync& sync = *application.sync;
  seen.healthy = sync.healthy;
  Record& record = seen.synced.emplace(Record{.release = release.key,
                                              .install = application.uid,
                                              .status = HelmStatus::kDeployed,
                                              .description = "Synced by Argo CD, history ID " + sync.id,
                                              .chart = sync.chart,
                                              .chart_version = sync.revision,
                                              .deployed_at = sync.at,
                                              .resource_version = sync.id,
                                              .created = sync.at});
  if (!core::HasSync(release, seen.tracking, record)) {
    BELAY_ASSIGN_OR_RETURN(reading.copy, Copy(reader, application, record));
  }
  return reading;
}

}  // namespace belay::adapters::argocd
