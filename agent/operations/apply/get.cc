// The values and the manifest of a journaled revision.
#include "agent/base/status.h"
#include "agent/helm/record.h"
#include "agent/helm/values.h"
#include "agent/operations/apply/apply.h"
#include "agent/operations/apply/content.h"

namespace belay::operations {
namespace {

struct JournalCopy {
  Budget::Share memory;
  int revision = 0;
  helm::Secret secret;
};

absl::StatusOr<JournalCopy> ReadJournalCopy(Context& context, const Caller& caller, const auto& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  if (request.revision() < 0) return InvalidArgument("a revision cannot be negative");
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, ReadKnown(context, key));
  const Release& release = *snapshot.release;
  BELAY_ASSIGN_OR_RETURN(const Tenancy tenancy, TenancyOf(context, caller, release));
  const Revision* revision =
      request.revision() == 0 ? release.NewestKnown() : release.Find(request.revision());
  if (revision == nullptr || revision->body_id.empty() || !tenancy.Shows(*revision)) {
    return NotFound(
        "{} of {} is not in the journal. To see what is, run: belay history {} -n {}",
        request.revision() == 0 ? "the newest revision" : fmt::format("revision {}", request.revision()), key,
        key.name, key.ns);
  }
  JournalCopy copy{.revision = revision->record.revision};
  BELAY_ASSIGN_OR_RETURN(copy.secret, context.inventory.ReadCopy(key, revision->body_id));
  BELAY_ASSIGN_OR_RETURN(copy.memory, TakeWorkingMemory(WorkingBytes(copy.secret)));
  return copy;
}

}  // namespace

absl::StatusOr<v1::GetValuesResponse> GetValues(Context& context, const Caller& caller,
                                                const v1::GetValuesRequest& request) {
  BELAY_ASSIGN_OR_RETURN(const JournalCopy copy, ReadJournalCopy(context, caller, request));
  if (context.inventory.Known({request.namespace_(), request.name()})->tracking) {
    return FailedPrecondition("release {} has no Helm records, so only its engine knows its values",
                              request.name());
  }
  v1::GetValuesResponse response;
  response.set_revision(copy.revision);
  BELAY_ASSIGN_OR_RETURN(*response.mutable_values_json(), request.all() ? helm::ComputedValues(copy.secret)
                                                                        : helm::SuppliedValues(copy.secret));
  return response;
}

absl::StatusOr<v1::GetManifestResponse> GetManifest(Context& context, const Caller& caller,
                                                    const v1::GetManifestRequest& request) {
  BELAY_ASSIGN_OR_RETURN(const JournalCopy copy, ReadJournalCopy(context, caller, request));
  BELAY_ASSIGN_OR_RETURN(helm::Documents documents, helm::ReadDocuments(copy.secret));
  v1::GetManifestResponse response;
  response.set_revision(copy.revision);
  response.set_manifest(std::move(documents.manifest));
  return response;
}

}  // namespace belay::operations
