// `belay permits`.

#include "agent/base/time.h"
#include "agent/cli/commands.h"
#include "agent/cli/listing.h"
#include "agent/model/containers.h"

namespace belay::cli {
namespace {

// A longer list is in -o json.
constexpr int kMaxObjectsInRow = 2;

std::string CoveredBy(const v1::DeletePermit& permit) {
  if (permit.objects().empty()) return "release";
  if (permit.objects_size() > kMaxObjectsInRow) return fmt::format("{} objects", permit.objects_size());
  const auto names = Transformed(permit.objects(), [](const v1::ObjectRef& ref) {
    return ref.kind().empty() ? ref.name() : ref.kind() + "/" + ref.name();
  });
  return fmt::to_string(fmt::join(names, ","));
}

Row PermitHeader(bool with_namespace) {
  Row header = {"NAME", "RELEASE", "STATE", "COVERS", "EXPIRES", "BY", "REASON"};
  if (with_namespace) header.insert(header.begin(), "NAMESPACE");
  return header;
}

std::vector<Row> PermitRows(const v1::ListPermitsResponse& list, bool with_namespace) {
  return Transformed(list.permits(), [&](const v1::DeletePermit& permit) {
    const v1::ReleaseRef& release = permit.release();
    Row row = {
        permit.name(),
        (release.namespace_() == permit.namespace_() ? "" : release.namespace_() + "/") + release.name(),
        permit.state(),
        CoveredBy(permit),
        FormatTime(Time(Seconds(permit.expire_time().seconds()))),
        permit.requested_by().empty() ? "-" : permit.requested_by(),
        permit.reason().empty() ? "-" : permit.reason()};
    if (with_namespace) row.insert(row.begin(), permit.namespace_());
    return row;
  });
}

absl::StatusOr<Listing> AskPermits(Connection& connection, const Options& options) {
  v1::ListPermitsRequest request;
  request.set_namespace_(connection.ns());
  BELAY_ASSIGN_OR_RETURN(auto list, connection.Call(&Stub::ListPermits, request));
  Listing listing{.rows = PermitRows(list, options.global.all_namespaces),
                  .notice = connection.NoticeIfSilent()};
  listing.document = std::make_shared<v1::ListPermitsResponse>(std::move(list));
  return listing;
}

Outcome ShowPermits(const Options& options) {
  return ShowListing(options, {"permits", PermitHeader(options.global.all_namespaces), AskPermits});
}

Outcome RevokePermit(const Options& options) {
  v1::PlanRequest request;
  request.mutable_revoke_permit()->set_reason(options.change.reason);
  return RunChange("revoke-permit", std::move(request), options);
}

}  // namespace

void AddPermits(Subcommand root, Options& options) {
  const Subcommand permits = root.Add("permits", ShowPermits, "List permits with their state, or revoke one");
  permits.Add("list", ShowPermits, "List them (the default)");
  const Subcommand revoke =
      permits.Add("revoke", RevokePermit, "End a permit, so that its release is guarded again");
  revoke.Text("PERMIT", options.name, "", "The permit's name, as `belay permits` shows it").Name().Required();
  revoke.Text("--reason", options.change.reason, "TEXT", "Why, for the journal").Utf8();
  revoke
      .Text("--idempotency-key", options.change.idempotency_key, "KEY",
            "A repeat with this key follows the first operation")
      .Utf8();
  AddConfirmation(revoke, options);
}

}  // namespace belay::cli
