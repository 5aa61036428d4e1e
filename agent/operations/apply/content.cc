#include "agent/operations/apply/content.h"

#include "agent/base/status.h"
#include "agent/helm/record.h"

namespace belay::operations {

absl::StatusOr<Content> ReadContent(helm::Secret secret) {
  Content content{.secret = std::move(secret)};
  BELAY_ASSIGN_OR_RETURN(content.record, helm::DecodeRecord(content.secret));
  BELAY_ASSIGN_OR_RETURN(helm::Documents documents, helm::ReadDocuments(content.secret));
  BELAY_ASSIGN_OR_RETURN(content.objects, ReadObjects(documents.manifest, content.record.objects_ns()));
  content.values = std::move(documents.values);
  content.server_side = documents.server_side;
  return content;
}

absl::StatusOr<Content> ReadContent(const Context& context, const Revision& revision) {
  BELAY_ASSIGN_OR_RETURN(helm::Secret copy,
                         context.inventory.ReadCopy(revision.record.release, revision.body_id));
  return ReadContent(std::move(copy));
}

absl::StatusOr<helm::Secret> FetchRecord(const kube::Client& client, const ReleaseKey& key, int revision) {
  BELAY_ASSIGN_OR_RETURN(const std::string text, client.GetText(runtime::RecordTarget(key, revision)));
  return helm::ParseSecret(text);
}

}  // namespace belay::operations
