// The calls that change nothing, apart from gRPC.
#pragma once

#include <absl/status/statusor.h>

#include "agent/core/diagnose.h"
#include "agent/operations/context.h"
#include "belay/v1/service.pb.h"

namespace belay::api {

using operations::Caller;
using operations::Context;

// Which namespaces' releases a caller may read. It remembers each answer for a minute.
class Visibility {
 public:
  Visibility(const Context& context, const Caller& caller) : context_(context), caller_(caller) {}

  // Fails for a caller who may not read `ns`. An empty one stands for whichever it may read.
  absl::Status Open(const std::string& ns);
  absl::StatusOr<bool> Allows(const std::string& ns);
  // Not a release of an earlier namespace of the name, unless the caller may read every namespace.
  absl::StatusOr<bool> Shows(const Release& release);

 private:
  absl::StatusOr<bool> MayRead(const std::string& ns);

  const Context& context_;
  const Caller& caller_;
  std::string scope_;
  std::map<std::string, bool> answers_;
  Time asked_{};
};

// core::Assess, with what only other releases can show.
core::Diagnosis Assess(const Context& context, const ReleaseSnapshot& snapshot);

// Whether it has ended and left nothing to say, so that lists leave it out unless asked.
bool IsPast(const v1::Release& view);

// With no agent, reads the releases of `ns`, or all, with their data and what they lack.
absl::Status ReadNamespace(Context& context, const std::string& ns);

absl::StatusOr<v1::ListReleasesResponse> ListReleases(Context& context, const Caller& caller,
                                                      const v1::ListReleasesRequest& request);
absl::StatusOr<v1::GetReleaseResponse> GetRelease(Context& context, const Caller& caller,
                                                  const v1::GetReleaseRequest& request);
absl::StatusOr<v1::GetHistoryResponse> GetHistory(Context& context, const Caller& caller,
                                                  const v1::GetHistoryRequest& request);

// Runs until `cancelled` returns true, which it asks twice a second.
absl::Status WatchReleases(Context& context, const Caller& caller, const std::string& ns,
                           const std::function<void(v1::Release)>& send,
                           const std::function<bool()>& cancelled);

absl::StatusOr<v1::GetCoverageResponse> GetCoverage(Context& context, const Caller& caller,
                                                    const v1::GetCoverageRequest& request);

absl::StatusOr<v1::ListTrashResponse> ListTrash(Context& context, const Caller& caller,
                                                const v1::ListTrashRequest& request);
v1::DiagnoseResponse Diagnose(Context& context, const Caller& caller, const v1::DiagnoseRequest& request);

// In `ns`, or in every namespace that the caller may read. The inventory must be current.
absl::StatusOr<std::vector<v1::Unguarded>> FindUnguarded(Context& context, const Caller& caller,
                                                         const std::string& ns);

}  // namespace belay::api
