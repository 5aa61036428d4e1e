#include "agent/operations/records.h"

#include "agent/base/status.h"
#include "agent/helm/record.h"
#include "agent/runtime/resources.h"

namespace belay::operations {

absl::StatusOr<helm::Secret> ReadRecord(const kube::Client& client, const Record& known) {
  BELAY_ASSIGN_OR_RETURN(const std::string text,
                         client.GetText(runtime::RecordTarget(known.release, known.revision)));
  BELAY_ASSIGN_OR_RETURN(helm::Secret secret, helm::ParseSecret(text));
  if (secret.uid != known.uid || secret.resource_version != known.resource_version)
    return Aborted("someone has just changed the record of revision {}", known.revision);
  return secret;
}

absl::Status SetRecordStatus(const kube::Client& client, const Record& known, HelmStatus status,
                             std::string_view description) {
  BELAY_ASSIGN_OR_RETURN(const helm::Secret secret, ReadRecord(client, known));
  BELAY_ASSIGN_OR_RETURN(const helm::Secret changed, helm::WithStatus(secret, status, description));
  return client.Update(runtime::RecordTarget(known.release, known.revision), helm::ToJson(changed)).status();
}

absl::Status SetRecordAside(const kube::Client& client, const Record& known, bool aside) {
  BELAY_ASSIGN_OR_RETURN(helm::Secret secret, ReadRecord(client, known));
  secret.labels["owner"] = aside ? runtime::kSetAsideOwner : runtime::kHelmOwner;
  return client.Update(runtime::RecordTarget(known.release, known.revision), helm::ToJson(secret)).status();
}

// It outlasts the records' return, since an install may have found the name free a moment before.
absl::Status BlockInstall(const kube::Client& client, const Record& owner) {
  const ReleaseKey& key = owner.release;
  const json reference = {{"apiVersion", "v1"},
                          {"kind", "Secret"},
                          {"name", helm::RecordName(key.name, owner.revision)},
                          {"uid", owner.uid}};
  const json metadata = {{"name", helm::RecordName(key.name, 1)},
                         {"labels", {{"app.kubernetes.io/managed-by", "belay"}}},
                         {"ownerReferences", json::array({reference})}};
  absl::Status status = client
                            .Create(runtime::Secrets(key.ns),
                                    {{"apiVersion", "v1"}, {"kind", "Secret"}, {"metadata", metadata}})
                            .status();
  if (!absl::IsAlreadyExists(status)) return status;
  // An earlier one's owner may be about to be pruned.
  BELAY_ASSIGN_OR_RETURN(json known, client.Get(runtime::RecordTarget(key, 1)));
  if (known.contains("data")) return absl::OkStatus();
  known["metadata"]["ownerReferences"] = metadata["ownerReferences"];
  return client.Update(runtime::RecordTarget(key, 1), known).status();
}

absl::Status DeleteRecord(const kube::Client& client, const Record& known) {
  const kube::Target target = runtime::RecordTarget(known.release, known.revision);
  return IgnoreNotFound(
      client.Delete(target, {.uid = known.uid, .resource_version = known.resource_version}));
}

}  // namespace belay::operations
