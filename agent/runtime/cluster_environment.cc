// The Environment of a real agent or command line.
#include "agent/runtime/environment.h"

#include <spdlog/spdlog.h>

#include "agent/base/shared_reads.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/runtime/event_reporter.h"
#include "agent/runtime/local_volumes.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

// From this many objects of a kind on, one list costs less than a request for each.
constexpr std::size_t kObjectsWorthAList = 25;

class ClusterEnvironment final : public Environment {
 public:
  ClusterEnvironment(kube::Client client, kube::DiscoveryCache& discovery, journal::Journal& journal,
                     telemetry::Metrics& metrics, bool in_agent)
      : client_(std::move(client)),
        discovery_(discovery),
        journal_(journal),
        metrics_(metrics),
        reporter_(client_, in_agent) {
    metrics_.SetJournalSize(journal_.SizeBytes());
  }

  absl::StatusOr<std::vector<Policy>> ListPolicies() override { return List(Policies(), ToPolicy); }
  absl::StatusOr<std::vector<Permit>> ListPermits(const std::string& ns) override {
    return List(Permits(ns), ToPermit);
  }

  absl::Status UpdatePermit(const core::effect::UpdatePermit& update) override {
    json status = json::object();
    if (update.bound_to) status = {{"acknowledgedAt", FormatTime(Now())}, {"incarnation", *update.bound_to}};
    if (update.used) status["usedAt"] = FormatTime(*update.used);
    if (update.spent) status["usedFor"] = "uninstall";
    const Permit& permit = update.permit;
    if (update.state) status.update(StatusOf(permit, *update.state));
    const auto patched = client_.MergePatch(TargetOf(permit).Sub("status"),
                                            {{"metadata", {{"uid", permit.uid}}}, {"status", status}});
    // Or the same would be written again at once, without end.
    if (patched.ok() && update.state && !update.bound_to && !update.spent &&
        Text(*patched, "/status/state").empty())
      return FailedPrecondition("the DeletePermit CRD is older than the agent");
    return IgnoreNotFound(patched.status());
  }

  core::ObjectReading ReadObject(const ObjectRef& ref, std::optional<core::Milliseconds> deadline) override {
    const kube::Client client = deadline ? client_.WithTimeout(*deadline) : client_;
    if (deadline && discovery_.Get()->Find(ref.group_kind()) == nullptr)
      BELAY_RETURN_IF_ERROR(discovery_.Refresh());
    if (discovery_.Get()->Find(ref.group_kind()) == nullptr &&
        discovery_.Get()->unavailable_groups.contains(ref.group))
      return FailedPrecondition("its API group is unavailable");
    const auto get = [&] { return kube::ReadLiveObject(client, *discovery_.Get(), ref); };
    // Each refusal of a burst asks whether its namespace is being deleted.
    BELAY_ASSIGN_OR_RETURN(std::optional<LiveObject> live,
                           deadline && IsNamespace(ref) ? namespaces_.Get(ref.name, get) : get());
    if (!live) return std::nullopt;
    core::ObjectRequest read{.object = *std::move(live)};
    read.node_gone = deadline && (IsClaim(ref) || IsVolume(ref)) && IsOnGoneNode(client, read.object);
    if (deadline && IsVolume(ref) && read.object.keep) {
      const json volume = client.Get({"", "v1", "persistentvolumes", "", ref.name}).value_or(json());
      read.retained = Text(volume, "/spec/persistentVolumeReclaimPolicy") == "Retain";
    }
    if (!deadline || !IsCrd(ref)) return read;
    read.instances = CountInstances(client, *discovery_.Get(), ref.name);
    if (!read.instances && discovery_.Refresh().ok())
      read.instances = CountInstances(client, *discovery_.Get(), ref.name);
    return read;
  }

  std::map<ObjectRef, core::ObjectReading> ReadObjects(const std::vector<ObjectRef>& refs) override {
    const std::shared_ptr<const Catalog> catalog = discovery_.Get();
    const GroupKind kind = refs.front().group_kind();
    const Resource* resource = catalog->Find(kind);
    if (refs.size() < kObjectsWorthAList || resource == nullptr) return Environment::ReadObjects(refs);
    std::map<ObjectRef, core::ObjectReading> objects;
    std::map<ObjectRef, core::ObjectReading*> wanted;
    std::string ns = refs.front().ns;
    for (const ObjectRef& ref : refs) {
      wanted[catalog->Scoped(ref)] = &(objects[ref] = std::nullopt);
      if (ref.ns != ns) ns.clear();
    }
    const auto take = [&](std::string_view text) {
      LiveObject live = kube::ToLiveObject(ParseJson(text).value_or(json()), kind);
      if (auto* reading = FindOrNull(wanted, live.ref))
        **reading = core::ObjectRequest{.object = std::move(live)};
    };
    const absl::Status listed =
        kube::List(client_, kube::TargetFor(*resource, {.ns = ns}), {.metadata_only = true}, take).status();
    if (absl::IsPermissionDenied(listed)) return Environment::ReadObjects(refs);
    for (auto& [ref, reading] : objects) {
      if (!listed.ok()) reading = listed;
    }
    return objects;
  }

  absl::StatusOr<std::vector<Release>> LoadReleases() override {
    BELAY_ASSIGN_OR_RETURN(std::vector<Release> releases, journal_.LoadReleases());
    for (const Release& release : releases) reporter_.Learn(release);
    return releases;
  }
  absl::StatusOr<std::string> ReadBody(const ReleaseKey& key, const std::string& id) override {
    return journal_.ReadBody(key, id);
  }
  absl::Status Forget(const ReleaseKey& key) override {
    reporter_.Forget(key);
    return journal_.Forget(key);
  }

  absl::Status Commit(const core::Unsaved& change) override {
    const absl::Status status = journal_.Commit(
        {change.release ? std::optional(*change.release) : std::nullopt, change.bodies, change.events});
    metrics_.SetJournalSize(journal_.SizeBytes());
    if (change.release) reporter_.Learn(*change.release);
    reporter_.Report(change.events, status.ok());
    if (!status.ok()) {
      metrics_.CountJournalError();
      spdlog::error("the journal cannot be written: {}", Message(status));
    }
    return WithContext(status, "the journal cannot be written");
  }

 private:
  template <typename Item>
  absl::StatusOr<std::vector<Item>> List(const kube::Target& target, Item (*parse)(const json&)) const {
    const auto objects = kube::ListAll(client_, target);
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(objects.status()));
    return objects.ok() ? Transformed(*objects, parse) : std::vector<Item>();
  }

  const kube::Client client_;
  kube::DiscoveryCache& discovery_;
  journal::Journal& journal_;
  telemetry::Metrics& metrics_;
  EventReporter reporter_;
  SharedReads<std::string, absl::StatusOr<std::optional<LiveObject>>> namespaces_;
};

}  // namespace

std::map<ObjectRef, core::ObjectReading> Environment::ReadObjects(const std::vector<ObjectRef>& refs) {
  std::map<ObjectRef, core::ObjectReading> objects;
  for (const ObjectRef& ref : refs) {
    const absl::Status& status = (objects[ref] = ReadObject(ref, std::nullopt)).status();
    if (absl::IsUnavailable(status) || absl::IsCancelled(status)) break;
  }
  return objects;
}

std::unique_ptr<Environment> MakeEnvironment(kube::Client client, kube::DiscoveryCache& discovery,
                                             journal::Journal& journal, telemetry::Metrics& metrics,
                                             bool in_agent) {
  return std::make_unique<ClusterEnvironment>(std::move(client), discovery, journal, metrics, in_agent);
}

std::optional<int> CountInstances(const kube::Client& client, const Catalog& catalog,
                                  const std::string& crd_name) {
  const Resource* resource = catalog.DefinedBy(crd_name);
  if (resource == nullptr) return std::nullopt;
  const auto count = kube::Count(client, kube::TargetFor(*resource));
  return count.ok() ? std::optional(static_cast<int>(*count)) : std::nullopt;
}

}  // namespace belay::runtime
