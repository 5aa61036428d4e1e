#include "tests/simulation/agent/store.h"

#include <fmt/format.h>

#include "tests/simulation/agent/encoding.h"

namespace belay::simulation {

void Store::Put(Kind kind, Document document) {
  Collection& collection = Of(kind);
  const auto known = std::ranges::find(collection.documents, document.name, &Document::name);
  if (known != collection.documents.end()) {
    const bool same = std::tie(known->exists, known->metadata, known->body) ==
                      std::tie(document.exists, document.metadata, document.body);
    if (same && document.version == 0) return;
    document.added = known->exists ? known->added : 0;
    collection.documents.erase(known);
  }
  if (document.version == 0) document.version = cluster_.NextId();
  if (document.added == 0) document.added = document.version;
  collection.documents.push_back(std::move(document));
  for (FiberScheduler::Fiber* watch : collection.watches) scheduler_.Wake(watch);
}

void Store::Remove(Kind kind, const std::string& name) {
  const std::vector<Document>& documents = Of(kind).documents;
  const auto known = std::ranges::find(documents, name, &Document::name);
  if (known == documents.end()) return;
  // A watch shows what has gone as it last was.
  Document last = *known;
  last.version = 0;
  last.exists = false;
  Put(kind, std::move(last));
}

void Store::WakeWatches() {
  for (const Collection& collection : collections_) {
    for (FiberScheduler::Fiber* watch : collection.watches) scheduler_.Wake(watch);
  }
}

void Store::Publish(Part part) {
  static const std::map<std::string, Kind> kKinds = {{"Deployment", Kind::kDeployment},
                                                     {"ConfigMap", Kind::kConfigMap},
                                                     {"StatefulSet", Kind::kStatefulSet},
                                                     {"PersistentVolumeClaim", Kind::kClaim},
                                                     {"PersistentVolume", Kind::kVolume},
                                                     {"CustomResourceDefinition", Kind::kCrd},
                                                     {"Job", Kind::kJob},
                                                     {"Order", Kind::kOrder}};
  const Kind kind = kKinds.at(RefOf(part).kind);
  Object& object = cluster_.objects.at(part);
  object.version = cluster_.NextId();
  object.exists() ? Put(kind, DocumentOf(cluster_, part, object)) : Remove(kind, RefOf(part).name);
  if (part == kOperator || IsHookJob(part)) PublishPod(part);
}

void Store::PublishPod(Part part) {
  const Object& owner = cluster_.objects.at(part);
  const std::string name = RefOf(part).name + "-pod";
  if (!owner.exists() || owner.suspended || owner.expired) return Remove(Kind::kPod, name);
  const char* body = R"(,"status":{"phase":"Pending"})";
  if (owner.job == JobState::kFailed) {
    body = R"(,"spec":{"nodeName":"node"},"status":{"phase":"Failed","containerStatuses":)"
           R"([{"name":"main","state":{"terminated":{"exitCode":1}}}]})";
  } else if (owner.job == JobState::kSucceeded) {
    body = R"(,"spec":{"nodeName":"node"},"status":{"phase":"Succeeded","containerStatuses":)"
           R"([{"name":"main","state":{"terminated":{"exitCode":0}}}]})";
  } else if (owner.job == JobState::kRunning || part == kOperator) {
    body = R"(,"spec":{"nodeName":"node"},"status":{"phase":"Running","containerStatuses":)"
           R"([{"name":"main","state":{"running":{}}}]})";
  }
  Put(Kind::kPod,
      {.ns = kKey.ns,
       .name = name,
       .metadata = fmt::format(R"(,"uid":"pod-{}")", owner.uid),
       .body = body,
       .selector = part == kOperator ? "app=operator" : fmt::format("controller-uid={}", owner.uid)});
}

void Store::PublishNodes() {
  if (!cluster_.has_nodes) return Remove(Kind::kNode, "node");
  Put(Kind::kNode,
      {.name = "node", .body = R"(,"status":{"conditions":[{"type":"Ready","status":"True"}]})"});
}

void Store::PublishNamespace() {
  Put(Kind::kNamespace,
      {.name = kKey.ns, .metadata = R"(,"uid":"home","creationTimestamp":"2001-01-01T00:00:00Z")"});
}

// The agent watches only their metadata.
void Store::PublishPermit(const Permit& permit) {
  Put(Kind::kPermit, {.ns = kKey.ns, .name = permit.name, .version = cluster_.NextId()});
}

void Store::PutRecord(Secret& record) {
  record.version = cluster_.NextId();
  cluster_.written[record.version] = cluster_.records[record.revision] = record;
  if (const Secret* last = cluster_.Last()) cluster_.install = last->install;
  Put(Kind::kRecord, DocumentOf(record));
}

void Store::RemoveRecord(int revision) {
  Remove(Kind::kRecord, MetadataOf(cluster_.records.at(revision)).ref.name);
  cluster_.records.erase(revision);
  if (const Secret* last = cluster_.Last()) cluster_.install = last->install;
}

}  // namespace belay::simulation
