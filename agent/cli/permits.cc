#include "agent/cli/permits.h"

#include "agent/base/time.h"
#include "agent/model/containers.h"

namespace belay::cli {
namespace {

// A longer list is in -o json.
constexpr int kMaxObjectsInRow = 2;

std::string CoveredBy(const v1::DeletePermit& permit) {
  if (permit.objects().empty()) return "release";
  if (permit.objects_size() > kMaxObjectsInRow) return fmt::format("{} objects", permit.objects_size());
  const auto names =
      Transformed(permit.objects(), [](const v1::ObjectRef& ref) { return ref.kind() + "/" + ref.name(); });
  return fmt::to_string(fmt::join(names, ","));
}

Outcome ShowPermits(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const v1::ListPermitsResponse list, FetchPermits(connection));
  if (list.permits().empty() && options.global.output.empty()) {
    const std::string& ns = connection.ns();
    Output(stderr).Write(
        fmt::format("No permits found{}.\n", ns.empty() ? "" : " in the namespace " + Printable(ns)));
    return Exit::kDone;
  }
  Table table(PermitHeader(options.global.all_namespaces));
  for (std::vector<std::string>& row : PermitRows(list, options.global.all_namespaces))
    table.Add(std::move(row));
  return Show(options, list, table.Take());
}

Outcome RevokePermit(const Options& options) {
  v1::PlanRequest request;
  request.mutable_revoke_permit()->set_reason(options.change.reason);
  return RunChange("revoke-permit", std::move(request), options);
}

}  // namespace

absl::StatusOr<v1::ListPermitsResponse> FetchPermits(Connection& connection) {
  v1::ListPermitsRequest request;
  request.set_namespace_(connection.ns());
  return connection.Call(&Stub::ListPermits, request);
}

std::vector<std::string> PermitHeader(bool with_namespace) {
  std::vector<std::string> header = {"NAME", "RELEASE", "STATE", "COVERS", "EXPIRES", "BY", "REASON"};
  if (with_namespace) header.insert(header.begin(), "NAMESPACE");
  return header;
}

std::vector<std::vector<std::string>> PermitRows(const v1::ListPermitsResponse& list, bool with_namespace) {
  return Transformed(list.permits(), [&](const v1::DeletePermit& permit) {
    const v1::ReleaseRef& release = permit.release();
    std::vector<std::string> row = {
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
