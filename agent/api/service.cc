#include "agent/api/service.h"

#include <spdlog/spdlog.h>

#include <fstream>

#include "agent/api/backups.h"
#include "agent/api/endpoint.h"
#include "agent/api/events.h"
#include "agent/api/notices.h"
#include "agent/api/permits.h"
#include "agent/api/reads.h"
#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/operations/apply/apply.h"
#include "belay/v1/service.grpc.pb.h"

namespace belay::api {
namespace {

using grpc::ServerContext;
using grpc::ServerWriter;
using operations::Operation;

constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxImportBytes = std::size_t{8} << 30;
// A status travels in a header, and clients drop the call when headers pass 8 KiB.
constexpr std::size_t kMaxStatusBytes = 2000;

template <typename Response>
absl::Status Reply(absl::StatusOr<Response> result, Response* response) {
  BELAY_ASSIGN_OR_RETURN(*response, std::move(result));
  return absl::OkStatus();
}

bool Shows(const operations::Tenancy& tenancy, const Operation& operation) {
  return Time(Seconds(operation.snapshot().create_time().seconds())) >= tenancy.since;
}

template <typename Response>
absl::Status Follow(const ServerContext& call, const Operation& operation, ServerWriter<Response>& writer) {
  int version = 0;
  int lines_sent = 0;
  bool plan_sent = false;
  while (!call.IsCancelled()) {
    const int current = operation.WaitForChange(version, std::chrono::milliseconds(500));
    if (std::exchange(version, current) == current) continue;
    Response response;
    v1::Operation& state = *response.mutable_operation() = operation.snapshot();
    const bool final = operations::IsFinal(state);
    state.mutable_progress()->DeleteSubrange(0, std::exchange(lines_sent, state.progress_size()));
    if (std::exchange(plan_sent, state.has_plan()) && !final) state.clear_plan();
    writer.Write(response);
    if (final) return state.has_failure() ? operations::ToStatus(state.failure()) : absl::OkStatus();
  }
  return Unavailable("the stream was cut; the operation goes on");
}

// The signatures that protoc gives the method `Name`.
#define BELAY_UNARY(Name)                                                                   \
  grpc::Status Name(ServerContext* call, [[maybe_unused]] const v1::Name##Request* request, \
                    v1::Name##Response* response) override
#define BELAY_STREAM(Name)                                                                  \
  grpc::Status Name(ServerContext* call, [[maybe_unused]] const v1::Name##Request* request, \
                    ServerWriter<v1::Name##Response>* writer) override

class Service final : public v1::BelayService::Service {
 public:
  Service(Context& context, operations::Runner& runner, Authenticator authenticate)
      : context_(context), runner_(runner), authenticate_(std::move(authenticate)) {}

  BELAY_UNARY(ListReleases) { return Read(*call, api::ListReleases, *request, response); }
  BELAY_UNARY(GetRelease) { return Read(*call, api::GetRelease, *request, response); }
  BELAY_UNARY(GetHistory) { return Read(*call, api::GetHistory, *request, response); }
  BELAY_UNARY(DiffRevisions) { return Read(*call, operations::DiffRevisions, *request, response); }
  BELAY_UNARY(GetValues) { return Read(*call, operations::GetValues, *request, response); }
  BELAY_UNARY(GetManifest) { return Read(*call, operations::GetManifest, *request, response); }

  BELAY_UNARY(GetCoverage) { return Read(*call, api::GetCoverage, *request, response); }

  BELAY_UNARY(ListTrash) { return Read(*call, api::ListTrash, *request, response); }
  BELAY_UNARY(ListPermits) { return Read(*call, api::ListPermits, *request, response); }
  BELAY_STREAM(WatchReleases) {
    const auto send = [&](v1::Release release) {
      v1::WatchReleasesResponse response;
      *response.mutable_release() = std::move(release);
      writer->Write(response);
    };
    return Serve(*call, [&](const Caller& caller) {
      return api::WatchReleases(context_, caller, request->namespace_(), send,
                                [&] { return call->IsCancelled(); });
    });
  }

  BELAY_UNARY(ListEvents) { return Read(*call, api::ListEvents, *request, response); }
  BELAY_STREAM(WatchEvents) {
    const auto send = [&](const v1::WatchEventsResponse& response) { return writer->Write(response); };
    return Serve(*call, [&](const Caller& caller) {
      return api::WatchEvents(context_, caller, *request, send, [&] { return call->IsCancelled(); });
    });
  }

  BELAY_UNARY(Plan) {
    return Serve(*call, [&](const Caller& caller) {
      absl::StatusOr<v1::Plan> plan = runner_.Plan(caller, *request);
      const std::string lost =
          request->has_restore() || request->has_rollback() ? LostJournalNotice(context_) : "";
      if (!lost.empty() && plan.ok()) plan->add_warnings(lost);
      if (!lost.empty() && absl::IsNotFound(plan.status()))
        plan = NotFound("{}\n{}", Message(plan.status()), lost);
      return Reply(std::move(plan), response->mutable_plan());
    });
  }

  BELAY_STREAM(Apply) { return Change(*call, *request, &v1::PlanRequest::mutable_apply, *writer); }
  BELAY_STREAM(Rollback) { return Change(*call, *request, &v1::PlanRequest::mutable_rollback, *writer); }
  BELAY_STREAM(Recover) { return Change(*call, *request, &v1::PlanRequest::mutable_recover, *writer); }
  BELAY_STREAM(Permit) { return Change(*call, *request, &v1::PlanRequest::mutable_permit, *writer); }
  BELAY_STREAM(RevokePermit) {
    return Change(*call, *request, &v1::PlanRequest::mutable_revoke_permit, *writer);
  }
  BELAY_STREAM(LetGo) { return Change(*call, *request, &v1::PlanRequest::mutable_let_go, *writer); }
  BELAY_STREAM(Delete) { return Change(*call, *request, &v1::PlanRequest::mutable_teardown, *writer); }

  BELAY_STREAM(Restore) { return Change(*call, *request, &v1::PlanRequest::mutable_restore, *writer); }
  BELAY_STREAM(EmptyTrash) { return Change(*call, *request, &v1::PlanRequest::mutable_empty_trash, *writer); }

  BELAY_UNARY(GetOperation) {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      BELAY_ASSIGN_OR_RETURN(const auto operation, FindOperation(caller, request->id()));
      *response->mutable_operation() = operation->snapshot();
      return absl::OkStatus();
    });
  }

  BELAY_UNARY(ListOperations) {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      Visibility visibility(context_, caller);
      BELAY_RETURN_IF_ERROR(visibility.Open(request->namespace_()));
      const auto all = runner_.All();
      std::map<ReleaseKey, operations::Tenancy> tenancies;
      for (const auto& operation : std::views::reverse(all)) {
        BELAY_ASSIGN_OR_RETURN(const bool allowed, visibility.Allows(operation->key().ns));
        if (!allowed || (!request->name().empty() && request->name() != operation->key().name)) continue;
        const auto [tenancy, is_new] = tenancies.try_emplace(operation->key());
        if (is_new) {
          BELAY_ASSIGN_OR_RETURN(tenancy->second,
                                 TenancyOf(context_, caller, *context_.inventory.Known(operation->key())));
        }
        if (!Shows(tenancy->second, *operation)) continue;
        v1::Operation& state = *response->add_operations() = operation->snapshot();
        state.clear_plan();
        state.clear_progress();
        state.clear_teardown();
      }
      return absl::OkStatus();
    });
  }

  BELAY_STREAM(WatchOperation) {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      BELAY_ASSIGN_OR_RETURN(const auto operation, FindOperation(caller, request->id()));
      return Follow(*call, *operation, *writer);
    });
  }

  BELAY_UNARY(CancelOperation) {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      BELAY_ASSIGN_OR_RETURN(const auto operation, FindOperation(caller, request->id()));
      BELAY_RETURN_IF_ERROR(Require(context_, caller, {"update", "", "secrets", operation->key().ns}));
      runner_.Cancel(operation);
      *response->mutable_operation() = operation->snapshot();
      return absl::OkStatus();
    });
  }

  BELAY_STREAM(ExportJournal) {
    const auto send = [&](std::string_view line) {
      v1::ExportJournalResponse response;
      for (std::size_t at = 0; at < line.size(); at += kChunkBytes) {
        response.set_chunk(std::string(line.substr(at, kChunkBytes)));
        if (!writer->Write(response)) return absl::CancelledError("the client has left");
      }
      return absl::OkStatus();
    };
    return Serve(*call, [&](const Caller& caller) {
      BELAY_RETURN_IF_ERROR(RequireForJournal(caller, "list"));
      spdlog::info("{} exports the journal", caller.name);
      return context_.journal.Export(send);
    });
  }

  grpc::Status ImportJournal(ServerContext* call, grpc::ServerReader<v1::ImportJournalRequest>* reader,
                             v1::ImportJournalResponse* response) override {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      BELAY_RETURN_IF_ERROR(RequireForJournal(caller, "update"));
      // Received whole first: an import holds up every other writer, and a client can be slow.
      BELAY_ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create());
      std::fstream file(scratch.path() / "export",
                        std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary);
      // An export is not encrypted, so it must not outlast a crash.
      unlink((scratch.path() / "export").c_str());
      std::size_t size = 0;
      for (v1::ImportJournalRequest piece; reader->Read(&piece);) {
        size += piece.chunk().size();
        if (size > kMaxImportBytes) return ResourceExhausted("an import has at most 8 GiB");
        file << piece.chunk();
      }
      if (!file.flush() || !file.seekg(0)) return ResourceExhausted("there is no room to receive the import");
      BELAY_ASSIGN_OR_RETURN(const journal::ImportReport report,
                             context_.inventory.Import(context_.journal, file));
      spdlog::info("{} imported {} revisions into the journal", caller.name, report.revisions);
      NoteImport(context_);
      *response = operations::WithCounts<v1::ImportJournalResponse>(report);
      return absl::OkStatus();
    });
  }

  BELAY_UNARY(VerifyJournal) {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      BELAY_RETURN_IF_ERROR(RequireForJournal(caller, "list"));
      BELAY_ASSIGN_OR_RETURN(const journal::VerifyReport report, context_.journal.Verify());
      *response = operations::WithCounts<v1::VerifyJournalResponse>(report);
      return absl::OkStatus();
    });
  }

  BELAY_UNARY(ListBackups) { return Read(*call, api::ListBackups, *request, response); }
  BELAY_UNARY(BackupJournal) { return Read(*call, api::BackupJournal, *request, response); }
  BELAY_UNARY(RestoreJournal) { return Read(*call, api::RestoreJournal, *request, response); }

  BELAY_UNARY(Diagnose) { return Read(*call, api::Diagnose, *request, response); }

  BELAY_UNARY(GetCaller) {
    return Serve(*call, [&](const Caller& caller) -> absl::Status {
      response->set_user(caller.name);
      if (request->namespace_().empty()) return absl::OkStatus();
      BELAY_ASSIGN_OR_RETURN(const std::vector<std::string> rights,
                             RightsToChange(caller.client, request->namespace_()));
      response->mutable_rights()->Add(rights.begin(), rights.end());
      return absl::OkStatus();
    });
  }

 private:
  // Every call comes through here, so none runs without a caller.
  grpc::Status Serve(ServerContext& call, const std::function<absl::Status(const Caller&)>& handle) {
    const absl::StatusOr<Caller> caller = authenticate_(call);
    return ToGrpc(caller.ok() ? handle(*caller) : caller.status(), call);
  }

  template <typename Response>
  grpc::Status Read(ServerContext& call, auto read, const auto& request, Response* response) {
    return Serve(call, [&](const Caller& caller) {
      return Reply<Response>(read(context_, caller, request), response);
    });
  }

  template <typename Request, typename Spec, typename Response>
  grpc::Status Change(ServerContext& call, const Request& request, Spec* (v1::PlanRequest::*action)(),
                      ServerWriter<Response>& writer) {
    return Serve(call, [&](const Caller& caller) -> absl::Status {
      v1::PlanRequest wish;
      wish.set_namespace_(request.namespace_());
      wish.set_name(request.name());
      // A chart is too large to copy, and the request is this call's own.
      (wish.*action)()->Swap(const_cast<Request&>(request).mutable_spec());
      BELAY_ASSIGN_OR_RETURN(const auto operation,
                             runner_.Submit(caller, std::move(wish), request.options()));
      return Follow(call, *operation, writer);
    });
  }

  // One that the caller may not read looks like one that does not exist.
  absl::StatusOr<std::shared_ptr<Operation>> FindOperation(const Caller& caller, const std::string& id) {
    std::shared_ptr<Operation> operation = runner_.Find(id);
    const absl::Status readable =
        operation ? RequireReadable(context_, caller, operation->key()) : absl::OkStatus();
    if (!operation || absl::IsPermissionDenied(readable)) return NotFound("there is no such operation");
    BELAY_RETURN_IF_ERROR(readable);
    BELAY_ASSIGN_OR_RETURN(const operations::Tenancy tenancy,
                           TenancyOf(context_, caller, *context_.inventory.Known(operation->key())));
    if (!Shows(tenancy, *operation)) return NotFound("there is no such operation");
    return operation;
  }

  // A local journal is its user's own.
  absl::Status RequireForJournal(const Caller& caller, const std::string& verb) {
    return context_.in_agent() ? Require(context_, caller, {verb, "", "secrets"}) : absl::OkStatus();
  }

  Context& context_;
  operations::Runner& runner_;
  const Authenticator authenticate_;
};

}  // namespace

grpc::Status ToGrpc(const absl::Status& status, ServerContext& call) {
  if (status.ok()) return grpc::Status::OK;
  const v1::Reason reason = operations::ReasonOf(status);
  if (reason != v1::REASON_UNSPECIFIED) call.AddTrailingMetadata(kReasonTrailer, v1::Reason_Name(reason));
  return {static_cast<grpc::StatusCode>(status.raw_code()), Message(status).substr(0, kMaxStatusBytes)};
}

std::shared_ptr<grpc::Service> MakeService(Context& context, operations::Runner& runner,
                                           Authenticator authenticate) {
  return std::make_shared<Service>(context, runner, std::move(authenticate));
}

}  // namespace belay::api
