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
  content.hooks = std::move(documents.hooks);
  return content;
}

absl::StatusOr<Budget::Share> TakeWorkingMemory(std::size_t bytes) {
  constexpr std::size_t kNegligible = std::size_t{256} << 10;
  static auto* const budget = new Budget(std::size_t{32} << 20);
  if (bytes < kNegligible) return Budget::Share();
  if (Budget::Share share = budget->Take(bytes, std::chrono::minutes(2))) return share;
  return ResourceExhausted(
      "other large charts have taken the memory for plans for 2 minutes; try again later");
}

std::size_t WorkingBytes(const helm::Secret& secret) {
  constexpr std::size_t kTimesItsText = 16;
  return kTimesItsText * helm::InflatedSize(secret);
}

std::size_t WorkingBytes(const Context& context, const Revision* revision) {
  if (revision == nullptr || revision->body_id.empty()) return 0;
  const auto copy = context.inventory.ReadCopy(revision->record.release, revision->body_id);
  return copy.ok() ? WorkingBytes(*copy) : 0;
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
