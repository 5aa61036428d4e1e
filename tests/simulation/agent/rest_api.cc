// As much of Kubernetes' REST API as the agent uses: discovery, get, list, watch, and its few writes.
#include <absl/strings/str_cat.h>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/link.h"
#include "tests/simulation/agent/trash_api.h"

namespace belay::simulation {
namespace {

// Longer ones would only be made again.
constexpr Seconds kEndlessWatch{200};

std::string Group(const char* name, std::initializer_list<std::pair<const char*, const char*>> resources) {
  std::string items;
  for (const auto& [kind, plural] : resources) {
    absl::StrAppend(&items, items.empty() ? "" : ",", R"({"resource":")", plural,
                    R"(","responseKind":{"kind":")", kind, R"("})",
                    IsBuiltInClusterScoped({name, kind}) ? "" : R"(,"scope":"Namespaced")", "}");
  }
  return absl::StrCat(R"({"metadata":{"name":")", name, R"("},"versions":[{"version":"v1","resources":[)",
                      items, "]}]}");
}

const std::string& Discovery(bool core, bool with_orders) {
  const auto list = [](const std::string& groups) {
    return R"({"kind":"APIGroupDiscoveryList","items":[)" + groups + "]}";
  };
  static const std::string kCore = list(Group("", {{"ConfigMap", "configmaps"},
                                                   {"Namespace", "namespaces"},
                                                   {"PersistentVolumeClaim", "persistentvolumeclaims"},
                                                   {"PersistentVolume", "persistentvolumes"},
                                                   {"Pod", "pods"}}));
  static const std::string kGroups =
      Group("apps", {{"Deployment", "deployments"}, {"StatefulSet", "statefulsets"}}) + "," +
      Group("batch", {{"Job", "jobs"}}) + "," +
      Group("apiextensions.k8s.io", {{"CustomResourceDefinition", "customresourcedefinitions"}});
  static const std::array kOthers = {list(kGroups),
                                     list(kGroups + "," + Group("shop.io", {{"Order", "orders"}}))};
  return core ? kCore : kOthers.at(with_orders ? 1 : 0);
}

Kind KindOf(std::string_view plural, std::string_view ns) {
  static const std::unordered_map<std::string_view, Kind> kKinds = {
      {"secrets", Kind::kRecord},
      {"persistentvolumeclaims", Kind::kClaim},
      {"persistentvolumes", Kind::kVolume},
      {"configmaps", Kind::kConfigMap},
      {"deployments", Kind::kDeployment},
      {"statefulsets", Kind::kStatefulSet},
      {"namespaces", Kind::kNamespace},
      {"jobs", Kind::kJob},
      {"pods", Kind::kPod},
      {"customresourcedefinitions", Kind::kCrd},
      {"orders", Kind::kOrder},
      {"nodes", Kind::kNode},
      {"deletepermits", Kind::kPermit},
      {"releasepolicies", Kind::kPolicy},
      {"validatingadmissionpolicies", Kind::kHoldPolicy},
      {"validatingadmissionpolicybindings", Kind::kHoldBinding},
      {"leases", Kind::kLease},
      {"bundledeployments", Kind::kBundleDeployment},
      {"clustersummaries", Kind::kClusterSummary},
      {"clusterprofiles", Kind::kClusterProfile},
      {"sveltosclusters", Kind::kSveltosCluster},
      {"applications", Kind::kApplication},
      {"helmcharts", Kind::kHelmChart},
      {"helmreleases", Kind::kHelmRelease}};
  if (plural == "secrets" && ns == kFleetNamespace) return Kind::kFleetSecret;
  const auto found = kKinds.find(plural);
  return found == kKinds.end() ? Kind::kOther : found->second;
}

int NumberIn(const std::string& text) { return text.empty() ? 0 : std::stoi(text); }

class Call {
 public:
  Call(const Link& link, const kube::Request& request) : link_(link), world_(link.world), request_(request) {
    std::string_view path = request.path;
    const auto next = [&] {
      path.remove_prefix(std::min<std::size_t>(path.size(), 1));
      const std::string_view segment = path.substr(0, path.find('/'));
      path.remove_prefix(segment.size());
      return segment;
    };
    if (next() == "apis") next();
    next();
    plural_ = next();
    const std::string_view ns =
        plural_ == "namespaces" && path.find('/', 1) != std::string_view::npos ? next() : "";
    if (!ns.empty()) plural_ = next();
    kind_ = KindOf(plural_, ns);
    name_ = next();
    for (const auto& [key, value] : request.query) {
      if (key == "labelSelector") selector_ = value;
      if (key == "fieldSelector" && value.starts_with("metadata.name=")) selected_name_ = value.substr(14);
      if (key == "resourceVersion") from_ = NumberIn(value);
    }
    whole_ = request.accept.find("PartialObjectMetadata") == std::string::npos;
  }

  absl::StatusOr<std::string> Answer(Milliseconds timeout, const std::stop_token& stop) {
    if (stop.stop_requested()) return absl::CancelledError("the request was stopped");
    if (request_.on_data) return Watch(timeout, stop);
    if (request_.method == "GET") return link_.Read(kind_, timeout, [this] { return Get(); });
    if (plural_.ends_with("accessreviews")) return R"({"status":{"allowed":true}})";

    std::string answer = "{}";
    if (kind_ == Kind::kOther) return answer;
    BELAY_RETURN_IF_ERROR(link_.Write(kind_, [&] { return Write(answer); }));
    return answer;
  }

 private:
  bool Selects(const Document& document) const {
    return (selected_name_.empty() || document.name == selected_name_) &&
           (selector_.empty() || selector_.starts_with(document.selector + ",") ||
            selector_ == document.selector);
  }

  absl::StatusOr<std::string> Get() const {
    const Cluster& cluster = world_.cluster;
    if (plural_.empty()) return Discovery(request_.path == "/api", cluster.objects[kCrd].exists());
    const std::vector<Document>& documents = world_.store.Of(kind_).documents;
    std::string text;
    if (!name_.empty()) {
      const auto found = std::ranges::find(documents, name_, &Document::name);
      if (kind_ == Kind::kRecord && name_.ends_with(".v1") && cluster.IsFirstNameReserved())
        return fmt::format(R"({{"metadata":{{"namespace":"prod","name":"{}"}}}})", name_);
      if (found == documents.end() || !found->exists) return absl::NotFoundError("not found");
      if (kind_ == Kind::kRecord) return TextOf(cluster.written.at(found->version));
      Append(*found, whole_, text);
      return text;
    }
    text = absl::StrCat(R"({"metadata":{"resourceVersion":")", cluster.last_id, R"("},"items":[)");
    for (const Document& document : documents) {
      if (!document.exists || !Selects(document)) continue;
      if (!text.ends_with('[')) text += ',';
      Append(document, whole_, text);
    }
    return std::move(text) + "]}";
  }

  // Changes that come close together show as one.
  absl::Status Stream(Clock::time_point deadline, const std::stop_token& stop) {
    Collection& collection = world_.store.Of(kind_);
    BELAY_RETURN_IF_ERROR(link_.Outage(kind_));
    BELAY_RETURN_IF_ERROR(request_.on_data(""));
    for (Clock::time_point due = Clock::time_point::max(); !stop.stop_requested();) {
      if (kind_ >= Kind::kFleetSecret && world_.Has(Fault::kUnreadableEngine)) return link_.Outage(kind_);
      if (Clock::now() >= deadline) return absl::UnavailableError("the request timed out");
      if (Clock::now() < due) {
        if (collection.version() > from_ && due == Clock::time_point::max())
          due = Clock::now() +
                (world_.Has(Fault::kLateWatches) ? world_.Between(1000, 6000) : world_.Between(1, 150));
        world_.scheduler.Suspend(std::min(due, deadline));
        continue;
      }
      std::string events;
      for (const Document& document : collection.documents) {
        if (document.version <= from_ || !Selects(document)) continue;
        const char* change = !document.exists ? "DELETED" : document.added > from_ ? "ADDED" : "MODIFIED";
        absl::StrAppend(&events, R"({"type":")", change, R"(","object":)");
        Append(document, whole_, events);
        events += "}\n";
      }
      from_ = collection.version();
      due = Clock::time_point::max();
      if (!link_.crashed) BELAY_RETURN_IF_ERROR(request_.on_data(events));
    }
    return absl::CancelledError("the request was stopped");
  }

  absl::Status Watch(Milliseconds timeout, const std::stop_token& stop) {
    std::vector<FiberScheduler::Fiber*>& watches = world_.store.Of(kind_).watches;
    FiberScheduler::Fiber* const fiber = watches.emplace_back(world_.scheduler.current());
    const std::stop_callback on_stop(stop, [&] { world_.scheduler.Wake(fiber); });
    absl::Status status =
        Stream(timeout > kEndlessWatch ? Clock::time_point::max() : Clock::now() + timeout, stop);
    std::erase(watches, fiber);
    return status;
  }

  absl::Status Write(std::string& answer) const {
    if (auto written = world_.options.trash ? WriteForTrash(world_, kind_, std::string(name_), request_)
                                            : std::nullopt) {
      BELAY_ASSIGN_OR_RETURN(answer, *std::move(written));
      return absl::OkStatus();
    }
    if (kind_ == Kind::kApplication) return absl::OkStatus();
    if (kind_ == Kind::kRecord && request_.method != "DELETE") return WriteRecord();
    BELAY_ASSIGN_OR_RETURN(const nlohmann::json body, ParseJson(request_.body));
    const Preconditions only{NumberIn(Text(body, "/preconditions/uid")),
                             NumberIn(Text(body, "/preconditions/resourceVersion"))};
    if (kind_ == Kind::kRecord)
      return DeleteRecord(world_, world_.belay, helm::ParseRecordName(name_).value().revision, only);
    const Part part = PartNamed({.name = name_.empty() ? Text(body, "/metadata/name") : std::string(name_)});
    if (request_.method == "DELETE") return DeleteObject(world_, world_.belay, part, only);
    if (request_.method == "PATCH") return PatchJob(part, body);
    if (Contains(request_.query, kube::Query::value_type("dryRun", "All"))) {
      answer = request_.body;
      return absl::OkStatus();
    }
    BELAY_RETURN_IF_ERROR(CreateObject(world_, world_.belay, part));
    answer.clear();
    Append(DocumentOf(world_.cluster, part, world_.cluster.objects.at(part)), true, answer);
    return absl::OkStatus();
  }

  // A Secret that is no record, and lasts as long as its owner.
  absl::Status ReserveFirstName() const {
    Cluster& cluster = world_.cluster;
    if (request_.method == "POST" && (cluster.IsFirstNameReserved() || cluster.records.contains(1)))
      return absl::AlreadyExistsError("it already exists");
    world_.Say("belay: reserve the name of record 1");
    cluster.first_name_owner =
        NumberIn(Text(ParseJson(request_.body).value(), "/metadata/ownerReferences/0/uid"));
    return absl::OkStatus();
  }

  absl::Status WriteRecord() const {
    if (request_.body.find(helm::kSecretType) == std::string::npos) return ReserveFirstName();
    BELAY_ASSIGN_OR_RETURN(const helm::Secret secret, helm::ParseSecret(request_.body));
    Secret record = ParseEdited(world_.cluster, secret);
    if (request_.method == "POST") return CreateRecord(world_, world_.belay, record);
    return UpdateRecord(world_, world_.belay, record,
                        {NumberIn(secret.uid), NumberIn(secret.resource_version)});
  }

  // Neither layer of the guard refuses this.
  absl::Status PatchJob(Part part, const nlohmann::json& patch) const {
    Object& job = world_.cluster.objects.at(part);
    if (!job.exists()) return absl::NotFoundError("not found");
    if (job.uid != NumberIn(Text(patch, "/metadata/uid"))) return absl::AbortedError("another UID");
    job.noted = kube::Annotation(patch, "belay.dev/hook-started");
    if (!job.ended()) {
      job.suspended = Flag(patch, "/spec/suspend");
      job.expired = job.expired || Number(patch, "/spec/activeDeadlineSeconds") == 1;
      job.job = JobState::kUnscheduled;
    }
    world_.Say("belay: {} {}", job.suspended ? "suspend" : "fail", RefOf(part).name);
    world_.Count(job.suspended ? Seen::kHookSuspended : Seen::kHookRetired);
    world_.store.Publish(part);
    return absl::OkStatus();
  }

  const Link& link_;
  World& world_;
  const kube::Request& request_;
  Kind kind_ = Kind::kOther;
  std::string_view plural_;
  std::string_view name_;
  std::string_view selector_;
  std::string selected_name_;
  int from_ = 0;
  bool whole_ = true;
};

}  // namespace

kube::Client::Server RestApi(const Link& link) {
  return [&link](const kube::Request& request, Milliseconds timeout, const std::stop_token& stop) {
    return Call(link, request).Answer(timeout, stop);
  };
}

}  // namespace belay::simulation
