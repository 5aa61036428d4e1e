#include "tests/simulation/agent/encoding.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "agent/base/time.h"
#include "agent/helm/payload.h"
#include "agent/helm/record.h"
#include "agent/runtime/resources.h"

namespace belay::simulation {
namespace {

using absl::StrAppend;
using absl::StrCat;

std::string ApiVersionOf(const ObjectRef& ref) { return ref.group.empty() ? "v1" : ref.group + "/v1"; }

// As the inside of a JSON string.
std::string ManifestOf(Part part) {
  const ObjectRef& ref = RefOf(part);
  std::string text = StrCat(R"(---\napiVersion: )", ApiVersionOf(ref), R"(\nkind: )", ref.kind,
                            R"(\nmetadata:\n  name: )", ref.name, R"(\n)");
  if (part == kKeptClaim) text += R"(  annotations:\n    helm.sh/resource-policy: keep\n)";
  if (IsHook(part))
    StrAppend(&text, R"(  annotations:\n    helm.sh/hook: )", absl::StrJoin(EventsOf(part), ","), R"(\n)");
  if (part == kStatefulSet) text += R"(spec:\n  volumeClaimTemplates:\n  - metadata:\n      name: data\n)";
  return text;
}

const char* OwnerOf(const Secret& record) { return record.aside ? "belay" : "helm"; }

std::string InstallOf(const Secret& record) {
  return fmt::format("{:.19}.{:09}Z", Stamp(record.first_deployed), record.install);
}

std::string PayloadOf(const Secret& record) {
  if (record.corrupt) return "damaged";
  std::string manifest;
  for (const Part part : kManifestParts) {
    if (record.chart[part]) manifest += ManifestOf(part);
  }
  std::string hooks;
  for (const Part hook : kHookParts) {
    if (!record.chart[hook]) continue;
    StrAppend(&hooks, hooks.empty() ? "" : ",", R"({"name":")", RefOf(hook).name, R"(","manifest":")",
              ManifestOf(hook), R"(","events":[")", absl::StrJoin(EventsOf(hook), R"(",")"),
              R"("],"last_run":{"phase":")", record.phases.at(hook - kHookClaim), R"("}})");
  }
  const char* annotations = R"(,"annotations":{"fleet.cattle.io/bundle-id":"shop",)"
                            R"("fleet.cattle.io/agent-namespace":"cattle-fleet-system"})";
  return StrCat(R"({"name":"shop","namespace":"prod","version":)", record.revision, R"(,"info":{"status":")",
                std::string(ToString(record.status)), R"(","description":")",
                absl::StrReplaceAll(record.description, {{"\"", "\\\""}}), R"(","first_deployed":")",
                InstallOf(record), R"(","last_deployed":")", Stamp(record.deployed_at),
                R"("},"chart":{"metadata":{"name":"shop")", record.fleets ? annotations : "",
                R"(}},"manifest":")", manifest, R"(","hooks":[)", hooks, R"(],"copy":)", record.version, "}");
}

std::string JobBody(const Object& job) {
  if (job.job == JobState::kSucceeded)
    return R"(,"status":{"succeeded":1,"conditions":[{"type":"Complete","status":"True"}]})";
  if (job.job != JobState::kFailed) return job.suspended ? R"(,"spec":{"suspend":true})" : "";
  return StrCat(R"(,"status":{"failed":)", job.started == 0 ? 0 : 1,
                R"(,"conditions":[{"type":"Failed","status":"True","reason":")",
                job.expired ? "DeadlineExceeded" : "BackoffLimitExceeded", R"("}]})");
}

std::string AnnotationsOf(Part part, const Object& object, bool tracked) {
  const ObjectRef& ref = RefOf(part);
  std::string marks;
  const auto add = [&](const auto&... pieces) { StrAppend(&marks, marks.empty() ? "" : ",", pieces...); };
  if (object.kept != 0) add(R"("helm.sh/resource-policy":"keep")");
  if (IsHook(part)) add(R"("helm.sh/hook":")", absl::StrJoin(EventsOf(part), ","), "\"");
  if (tracked && part != kCrd && part < kOrder) {
    add(R"("argocd.argoproj.io/tracking-id":"shop:)", ref.group, "/", ref.kind, ":prod/", ref.name, "\"");
  } else if (!tracked && IsInManifest(part)) {
    add(R"("meta.helm.sh/release-name":")", (object.adopted ? kAdopter : kKey).name,
        R"(","meta.helm.sh/release-namespace":"prod")");
  }
  if (object.allow_delete) add(R"("belay.dev/allow-delete":"true")");
  if (!object.noted.empty()) add(R"("belay.dev/hook-started":")", object.noted, "\"");
  return marks;
}

std::string BodyOf(const Cluster& cluster, Part part, const Object& object) {
  if (part == kOperator) return R"(,"spec":{"selector":{"matchLabels":{"app":"operator"}}})";
  if (part == kCrd) return R"(,"spec":{"group":"shop.io","names":{"kind":"Order"}})";
  if (part == kStatefulSet) {
    return StrCat(R"(,"spec":{"selector":{"matchLabels":{"app":"cache"}},"replicas":)", cluster.replicas,
                  R"(,"volumeClaimTemplates":[{"metadata":{"name":"data"}}],)"
                  R"("persistentVolumeClaimRetentionPolicy":{"whenDeleted":")",
                  cluster.deletes_claims ? "Delete" : "Retain", R"("}})");
  }
  if (part == kVolume) {
    return StrCat(R"(,"spec":{"claimRef":{"namespace":"prod","name":")", RefOf(cluster.bound_claim).name,
                  R"(","uid":")", cluster.objects.at(cluster.bound_claim).uid,
                  R"("}},"status":{"phase":"Bound"})");
  }
  if (!object.volume.empty()) {
    return StrCat(R"(,"spec":{"volumeName":")", object.volume, R"("},"status":{"phase":")",
                  object.bound ? "Bound" : "Pending", R"("})");
  }
  if (part == cluster.bound_claim) return R"(,"spec":{"volumeName":"disk"},"status":{"phase":"Bound"})";
  return IsHookJob(part) ? JobBody(object) : "";
}

std::string MembersOf(const std::map<std::string, std::string>& entries) {
  std::string text;
  for (const auto& [key, value] : entries)
    StrAppend(&text, text.empty() ? "\"" : ",\"", key, R"(":")", value, "\"");
  return text;
}

}  // namespace

const std::string& Stamp(Time time) {
  static std::unordered_map<Seconds::rep, std::string> stamps;
  std::string& stamp = stamps[time.time_since_epoch().count()];
  if (stamp.empty()) stamp = FormatTime(time);
  return stamp;
}

Document DocumentOf(const Cluster& cluster, Part part, const Object& object) {
  const ObjectRef& ref = RefOf(part);
  Document document{
      .ns = ref.ns,
      .name = ref.name,
      .metadata = StrCat(R"(,"uid":")", object.uid, R"(","creationTimestamp":")", Stamp(object.created),
                         R"(","annotations":{)", AnnotationsOf(part, object, cluster.tracked), "}"),
      .body = StrCat(R"(,"apiVersion":")", ApiVersionOf(ref), R"(","kind":")", ref.kind, "\"",
                     BodyOf(cluster, part, object)),
      .version = object.version};
  if (object.terminating) StrAppend(&document.metadata, R"(,"deletionTimestamp":")", Stamp(Now()), "\"");
  if (part == kOrder) document.metadata += R"(,"finalizers":["shop.io/refund"])";
  if (IsReplicaClaim(part) && cluster.deletes_claims) {
    StrAppend(&document.metadata,
              R"(,"ownerReferences":[{"apiVersion":"apps/v1","kind":"StatefulSet","name":"cache","uid":")",
              cluster.objects[kStatefulSet].uid, R"("}])");
  }
  return document;
}

Document DocumentOf(const PersistentVolume& volume) {
  Document document{.name = volume.name,
                    .metadata = StrCat(R"(,"uid":")", volume.uid, R"(","creationTimestamp":")",
                                       Stamp(volume.created), R"(","labels":{)", MembersOf(volume.labels),
                                       R"(},"annotations":{)", MembersOf(volume.annotations), "}"),
                    .body = StrCat(R"(,"status":{"phase":")", std::string(volume.phase),
                                   R"("},"spec":{"csi":{"volumeHandle":")", volume.disk,
                                   R"("},"persistentVolumeReclaimPolicy":")", volume.policy, "\""),
                    .version = volume.version};
  if (volume.terminating) StrAppend(&document.metadata, R"(,"deletionTimestamp":")", Stamp(Now()), "\"");
  if (volume.claim != kPartCount) {
    StrAppend(&document.body, R"(,"claimRef":{"namespace":"prod","name":")", RefOf(volume.claim).name,
              volume.claim_uid == 0 ? "" : StrCat(R"(","uid":")", volume.claim_uid), R"("})");
  }
  document.body += '}';
  return document;
}

Document DocumentOf(const Secret& record) {
  return {.ns = kKey.ns,
          .name = StrCat("sh.helm.release.v1.shop.v", record.revision),
          .metadata = StrCat(R"(,"uid":")", record.uid, R"(","creationTimestamp":")", Stamp(record.created),
                             R"(","labels":{"owner":")", OwnerOf(record), R"(","name":"shop","status":")",
                             std::string(ToString(record.status)), R"(","modifiedAt":")",
                             record.modified.time_since_epoch().count(), R"("})"),
          .selector = runtime::kRecordSelector,
          .version = record.version};
}

void Append(const Document& document, bool with_body, std::string& text) {
  StrAppend(&text, R"({"metadata":{"name":")", document.name, R"(","resourceVersion":")", document.version);
  if (!document.ns.empty()) StrAppend(&text, R"(","namespace":")", document.ns);
  StrAppend(&text, "\"", document.metadata, "}");
  if (with_body) text += document.body;
  text += '}';
}

helm::Secret Encode(const Secret& record) {
  return {.ns = kKey.ns,
          .name = helm::RecordName(kKey.name, record.revision),
          .type = helm::kSecretType,
          .labels = {{"owner", OwnerOf(record)},
                     {"name", kKey.name},
                     {"status", std::string(ToString(record.status))}},
          .payload = PayloadOf(record)};
}

std::string TextOf(const Secret& record) {
  Document document = DocumentOf(record);
  StrAppend(&document.metadata, R"(,"managedFields":[{"manager":")", record.manager,
            R"(","fieldsV1":{"f:data":{"f:release":{}}}}])");
  document.body = StrCat(R"(,"type":"helm.sh/release.v1","data":{"release":")",
                         absl::Base64Escape(absl::Base64Escape(PayloadOf(record))), R"("})");
  std::string text;
  Append(document, true, text);
  return text;
}

Record Decode(const Secret& record) {
  static std::map<std::pair<std::uint64_t, bool>, Record> charts;
  const auto [known, is_new] = charts.try_emplace({record.chart.to_ulong(), record.fleets});
  if (is_new) known->second = helm::DecodeRecord(Encode(record)).value();
  Record decoded = known->second;
  decoded.revision = record.revision;
  decoded.install = InstallOf(record);
  decoded.status = record.status;
  decoded.description = record.description;
  decoded.deployed_at = record.deployed_at;
  decoded.uid = std::to_string(record.uid);
  decoded.resource_version = std::to_string(record.version);
  decoded.created = record.created;
  decoded.stored_bytes = 0;
  decoded.set_aside = record.aside;
  decoded.manager = record.manager;
  decoded.written = std::max(record.deployed_at, record.modified);
  for (Hook& hook : decoded.contents.hooks)
    hook.phase = record.phases.at(PartNamed(hook.object.ref) - kHookClaim);
  return decoded;
}

Secret ParseEdited(const Cluster& cluster, const helm::Secret& edited) {
  const helm::JsonDocument payload = helm::OpenPayload(edited).value();
  Secret record = cluster.written.at(std::stoi(std::string(payload.root["copy"].raw)));
  record.revision = helm::ParseRecordName(edited.name).value().revision;
  record.status = ParseHelmStatus(payload.root["info"]["status"].text);
  record.aside = edited.labels.at("owner") != "helm";
  record.description = payload.root["info"]["description"].text;
  return record;
}

}  // namespace belay::simulation
