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

absl::Status DeleteRecord(const kube::Client& client, const Record& known) {
  const kube::Target target = runtime::RecordTarget(known.release, known.revision);
  return IgnoreNotFound(
      client.Delete(target, {.uid = known.uid, .resource_version = known.resource_version}));
}

}  // namespace belay::operations
