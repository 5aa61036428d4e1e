#include "agent/operations/runner/runner.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include "agent/base/crypto.h"
#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/base/time.h"

namespace belay::operations {
namespace {

constexpr int kWorkers = 16;
constexpr int kPlanners = 4;  // A plan can run Helm, which is what takes memory.
constexpr std::ptrdiff_t kMaxOpen = 64;
constexpr std::ptrdiff_t kMaxOpenPerRelease = 8;
constexpr int kKeptPerRelease = 20;
constexpr int kKept = 2000;
constexpr std::size_t kMaxKeyBytes = 128;
constexpr std::size_t kMaxJournaledRequestBytes = std::size_t{64} << 10;

class HashingStream final : public google::protobuf::io::CopyingOutputStream {
 public:
  bool Write(const void* bytes, int size) override {
    hash.Update({static_cast<const char*>(bytes), static_cast<std::size_t>(size)});
    return true;
  }

  Sha256 hash;
};

std::string DigestOfMessage(const v1::PlanRequest& request) {
  HashingStream sink;
  {
    google::protobuf::io::CopyingOutputStreamAdaptor stream(&sink);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    request.SerializeToCodedStream(&coded);
  }
  return sink.hash.FinishHex();
}

// What the caller saw of other processes differs from one try to the next, and is no part of its wish.
// `request` may be too large to copy, and is left as it was.
std::string RequestDigest(v1::PlanRequest& request) {
  const auto without_writer = [&](auto& spec) {
    std::unique_ptr<v1::WriterEvidence> writer(spec.release_writer());
    std::string digest = DigestOfMessage(request);
    spec.set_allocated_writer(writer.release());
    return digest;
  };
  if (request.has_rollback()) return without_writer(*request.mutable_rollback());
  if (request.has_recover()) return without_writer(*request.mutable_recover());
  if (!request.has_apply()) return DigestOfMessage(request);
  v1::ApplySpec& spec = *request.mutable_apply();
  const bool omits_lookups = spec.digest_omits_lookups();
  spec.clear_digest_omits_lookups();
  std::string digest = without_writer(spec);
  spec.set_digest_omits_lookups(omits_lookups);
  return digest;
}

// What a delete is allowed to do if it meets an obstacle, which its plan cannot show beforehand.
void PinAllowances(const v1::PlanRequest& request, v1::Plan& plan) {
  const v1::DeleteSpec& spec = request.teardown();
  if (spec.skip_unrunnable_hooks()) Pin(plan, "skip unrunnable hooks");
  if (spec.abandon_blocked()) Pin(plan, "abandon blocked");
  if (spec.purge()) Pin(plan, "purge");
}

// What may be journaled of a request.
v1::PlanRequest WithoutPayload(const v1::PlanRequest& request) {
  if (!request.has_apply()) return request;
  v1::PlanRequest bare;
  bare.set_namespace_(request.namespace_());
  bare.set_name(request.name());
  bare.mutable_apply();
  return bare;
}

struct RequestKind {
  const char* name;  // As in Operation.kind.
  telemetry::OperationKind metric;
};

// A render is only ever planned, so it has no kind.
RequestKind KindOf(const v1::PlanRequest& request) {
  using enum telemetry::OperationKind;
  if (request.has_apply()) return {"apply", kApply};
  if (request.has_rollback()) return {"rollback", kRollback};
  if (request.has_recover()) return {"recover", kRecover};
  if (request.has_permit()) return {"permit", kPermit};
  if (request.has_revoke_permit()) return {"revoke-permit", kPermit};
  if (request.has_let_go()) return {"let-go", kLetGo};
  if (request.has_restore()) return {"restore", kRestore};
  if (request.has_empty_trash()) return {"empty-trash", kEmptyTrash};
  return {"delete", kDelete};
}

telemetry::OperationResult MetricOf(const absl::Status& status) {
  using Result = telemetry::OperationResult;
  if (status.ok()) return Result::kSucceeded;
  if (absl::IsCancelled(status)) return Result::kCancelled;
  return IsRefusal(status) ? Result::kRefused : Result::kFailed;
}

absl::Status Interrupted(const std::string& outcome) {
  return WithReason(absl::AbortedError("belay stopped during this operation; " + outcome),
                    v1::REASON_INTERRUPTED);
}

// The lock on a release lasts as long as the result.
absl::StatusOr<Descriptor> Lock(const std::filesystem::path& dir, const ReleaseKey& key) {
  std::error_code ignored;
  std::filesystem::create_directories(dir, ignored);
  const std::filesystem::path file = dir / (key.ns + "_" + key.name);
  Descriptor lock(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock.valid()) return absl::ErrnoToStatus(errno, "cannot open " + file.string());
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  return Refusal(v1::REASON_RELEASE_STUCK, "another belay on this machine is changing the release");
}

}  // namespace

Runner::Runner(Context& context, std::filesystem::path lock_dir)
    : context_(context),
      lock_dir_(std::move(lock_dir)),
      planners_(kPlanners),
      tasks_(context.in_agent() ? kWorkers : 1) {}

Runner::~Runner() {
  stopping_ = true;
  for (const auto& operation : All()) operation->Cancel();
}

absl::Status Runner::Load() {
  BELAY_ASSIGN_OR_RETURN(const std::vector<journal::Operation> stored, context_.journal.LoadOperations());
  for (const journal::Operation& entry : stored) {
    BELAY_ASSIGN_OR_RETURN(const auto operation, Operation::Restore(context_.journal, entry));
    if (!operation->done() && !context_.in_agent()) {
      if (const auto turn = Lock(lock_dir_, entry.key); turn.ok())
        operation->Finish(Interrupted("run the command again"));
    }
    const MutexLock lock(mutex_);
    operations_.push_back(operation);
    if (operation->done() || !context_.in_agent()) continue;
    const Ticket& ticket = operation->ticket();
    const Caller caller{operation->snapshot().user(),
                        ticket.identity ? context_.client.As(*ticket.identity) : context_.client,
                        ticket.identity, ticket.automatic};
    Enqueue({.operation = operation, .caller = caller, .request = ticket.request, .sequel = true});
  }
  return absl::OkStatus();
}

// A yes is for one install, whatever the action.
absl::StatusOr<v1::Plan> Runner::PlanOf(Action& action, const v1::PlanRequest& request) const {
  BELAY_ASSIGN_OR_RETURN(v1::Plan plan, action.Plan());
  PinAllowances(request, plan);
  Pin(plan, core::CurrentInstall(*context_.inventory.Known({request.namespace_(), request.name()})));
  plan.set_digest(DigestOf(plan));
  return plan;
}

absl::StatusOr<v1::Plan> Runner::Plan(const Caller& caller, const v1::PlanRequest& request) {
  BELAY_ASSIGN_OR_RETURN(const std::unique_ptr<Action> action, MakeAction(context_, caller, request));
  if (!planners_.try_acquire_for(std::chrono::minutes(1)))
    return ResourceExhausted("too many plans at once: at most 4 run, and others wait a minute");
  const absl::Cleanup release = [this] { planners_.release(); };
  return PlanOf(*action, request);
}

absl::StatusOr<std::shared_ptr<Operation>> Runner::Submit(const Caller& caller, v1::PlanRequest request,
                                                          const v1::OperationOptions& options) {
  if (options.idempotency_key().size() > kMaxKeyBytes)
    return InvalidArgument("an idempotency key has at most 128 bytes");
  BELAY_RETURN_IF_ERROR(MakeAction(context_, caller, request).status());
  const ReleaseKey key{request.namespace_(), request.name()};
  Ticket ticket{WithoutPayload(request), RequestDigest(request), options.idempotency_key(), caller.identity,
                caller.automatic};
  if (ticket.request.ByteSizeLong() > kMaxJournaledRequestBytes)
    return InvalidArgument("the reason and the objects of a request take more than {} KiB",
                           kMaxJournaledRequestBytes >> 10);

  v1::Operation state;
  state.set_id(RandomHex(8));
  state.set_namespace_(key.ns);
  state.set_name(key.name);
  state.set_kind(KindOf(request).name);
  state.set_user(caller.name);
  state.set_state(v1::Operation::STATE_QUEUED);
  *state.mutable_create_time() = ToProto(Now());
  auto operation = std::make_shared<Operation>(context_.journal, std::move(state), std::move(ticket));
  BELAY_ASSIGN_OR_RETURN(std::shared_ptr<Operation> listed, List(operation));
  if (listed != operation) return listed;
  absl::Status saved = operation->Save();
  if (!saved.ok()) operation->Finish(saved);
  const MutexLock lock(mutex_);
  if (!saved.ok()) {
    std::erase(operations_, operation);
    return saved;
  }
  Enqueue({operation, caller, std::move(request), options.plan_digest()});
  return operation;
}

absl::StatusOr<std::shared_ptr<Operation>> Runner::List(const std::shared_ptr<Operation>& operation) {
  const MutexLock lock(mutex_);
  for (const auto& earlier : operations_) {
    if (operation->ticket().idempotency_key.empty() || earlier->key() != operation->key() ||
        earlier->ticket().idempotency_key != operation->ticket().idempotency_key ||
        earlier->snapshot().user() != operation->snapshot().user()) {
      continue;
    }
    if (earlier->ticket().request_digest == operation->ticket().request_digest) return earlier;
    return absl::AlreadyExistsError("that idempotency key belongs to another request, operation " +
                                    earlier->id());
  }
  auto open = operations_ | std::views::filter([](const auto& each) { return !each->done(); });
  if (std::ranges::distance(open) >= kMaxOpen ||
      std::ranges::count(open, operation->key(), &Operation::key) >= kMaxOpenPerRelease) {
    return ResourceExhausted("too many operations are waiting: at most 8 for a release, and 64 in all");
  }

  return operations_.emplace_back(operation);
}

void Runner::Enqueue(Job job) {
  const ReleaseKey key = job.operation->key();
  const auto [jobs, idle] = waiting_.try_emplace(key);
  jobs->second.push_back(std::move(job));
  if (idle) tasks_.Post([this, key] { RunNext(key); });
}

std::shared_ptr<Operation> Runner::Find(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(operations_, id, &Operation::id);
  return found == operations_.end() ? nullptr : *found;
}

std::vector<std::shared_ptr<Operation>> Runner::All() const {
  const MutexLock lock(mutex_);
  return operations_;
}

bool Runner::IsBusy(const ReleaseKey& key) const {
  return std::ranges::any_of(All(), [&](const auto& each) { return each->key() == key && !each->done(); });
}

void Runner::Cancel(const std::shared_ptr<Operation>& operation) {
  std::optional<Job> queued;
  if (const MutexLock lock(mutex_); auto* jobs = FindOrNull(waiting_, operation->key())) {
    const auto job = std::ranges::find(*jobs, operation, &Job::operation);
    if (job != jobs->end() && !job->sequel) queued = std::move(*job);
    if (queued) jobs->erase(job);
  }
  operation->Cancel();
  if (queued) Finish(*queued, absl::CancelledError("cancelled before it started"));
}

void Runner::RunNext(const ReleaseKey& key) {
  std::optional<Job> job;
  {
    const MutexLock lock(mutex_);
    std::deque<Job>& jobs = waiting_[key];
    if (jobs.empty() || stopping_) {
      waiting_.erase(key);
      return;
    }
    job = std::move(jobs.front());
    jobs.pop_front();
  }
  const absl::Status status = job->sequel ? PerformSequel(*job) : Perform(*job);
  if (stopping_ && context_.in_agent() && absl::IsCancelled(status)) return;
  Finish(*job, status);
  tasks_.Post([this, key] { RunNext(key); });
}

absl::Status Runner::Perform(const Job& job) {
  BELAY_ASSIGN_OR_RETURN(const Descriptor turn,
                         context_.in_agent() ? Descriptor() : Lock(lock_dir_, job.operation->key()));
  BELAY_ASSIGN_OR_RETURN(const std::unique_ptr<Action> action, MakeAction(context_, job.caller, job.request));
  return CarryOut(*action, *job.operation, job.plan_digest);
}

absl::Status Runner::PerformSequel(const Job& job) {
  const std::unique_ptr<Action> action =
      MakeSequel(context_, job.caller, job.request, job.operation->checkpoint());
  if (action == nullptr) return Interrupted("run it again");
  job.operation->Say("the agent has restarted");
  absl::Status status = CarryOut(*action, *job.operation, "");
  if (job.request.has_teardown() || job.request.has_restore() || absl::IsCancelled(status)) return status;
  return Interrupted(status.ok() ? "the release can be upgraded" : Message(status));
}

absl::Status Runner::CarryOut(Action& action, Operation& operation, const std::string& plan_digest) {
  BELAY_ASSIGN_OR_RETURN(const v1::Plan plan, PlanOf(action, operation.ticket().request));
  if (!plan_digest.empty() && plan_digest != plan.digest()) {
    return Refusal(v1::REASON_PLAN_CHANGED,
                   "the release or the request has changed since the plan was made, so nothing was done");
  }
  if (operation.stop().stop_requested()) return absl::CancelledError("cancelled before it started");
  BELAY_RETURN_IF_ERROR(operation.Start(plan));
  if (!plan.steps().empty()) BELAY_RETURN_IF_ERROR(action.Run(operation));
  if (plan.steps().empty() && !plan.has_refusal()) operation.SetResult("nothing to do");
  return plan.has_refusal() ? ToStatus(plan.refusal()) : absl::OkStatus();
}

void Runner::Finish(const Job& job, const absl::Status& status) {
  const v1::Operation state = job.operation->snapshot();
  const ReleaseKey& key = job.operation->key();
  const std::string what =
      fmt::format("{} {} {}", state.kind(), state.id(), status.ok() ? "succeeded" : "did not succeed");
  // An error can quote a chart's values, so its text stays with the operation.
  const std::string why = status.ok()         ? state.result()
                          : IsRefusal(status) ? v1::Reason_Name(ReasonOf(status))
                                              : absl::StatusCodeToString(status.code());
  const bool restores = job.request.has_restore();
  if (context_.inventory.Known(key)->IsKnown() || (restores && status.ok())) {
    context_.inventory.Note(
        EventOf(key, job.caller, restores ? event_kind::kRestore : event_kind::kOperation, what, why));
  } else {
    spdlog::info("{}: {} for {}: {}", key, what, job.caller.name, why);
  }
  context_.metrics.CountOperation(KindOf(job.request).metric, MetricOf(status));
  job.operation->Finish(status);
  ForgetOld(key);
}

void Runner::ForgetOld(const ReleaseKey& key) {
  const std::vector<std::shared_ptr<Operation>> all = All();
  std::ptrdiff_t surplus = std::ssize(all) - kKept;
  std::ptrdiff_t surplus_here = std::ranges::count(all, key, &Operation::key) - kKeptPerRelease;
  for (const auto& operation : all) {
    const bool here = operation->key() == key;
    if ((surplus <= 0 && (!here || surplus_here <= 0)) || !operation->done() ||
        !context_.journal.DeleteOperation(operation->id()).ok()) {
      continue;
    }
    --surplus;
    surplus_here -= here ? 1 : 0;
    const MutexLock lock(mutex_);
    std::erase(operations_, operation);
  }
}

}  // namespace belay::operations
