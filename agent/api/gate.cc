#include "agent/api/gate.h"

#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>
#include <malloc.h>

#include "agent/api/endpoint.h"
#include "agent/api/request_reader.h"
#include "agent/base/status.h"
#include "agent/model/containers.h"

namespace belay::api {
namespace {

using google::protobuf::MethodDescriptor;

constexpr ReadLimits kChartRequest{kMaxMessageBytes, std::chrono::minutes(5)};
constexpr ReadLimits kOtherRequest{std::size_t{1} << 20, std::chrono::seconds(30)};
// For all requests together, once parsed. It fits the largest chart with the largest values.
constexpr std::size_t kParsedRequestBytes = std::size_t{28} << 20;
constexpr std::size_t kUncountedRequestBytes = std::size_t{64} << 10;
constexpr std::int64_t kMaxCallsPerUser = 128;
constexpr std::chrono::minutes kGatePatience{1};

// A method runs on the thread that has passed its call.
thread_local const operations::Caller* passed_caller = nullptr;

// Operations hold their shares, and can outlive the server.
Budget& ParsedRequests() {
  static auto* const budget = new Budget(kParsedRequestBytes);
  return *budget;
}

bool CarriesChart(const MethodDescriptor& method) {
  return method.input_type() == v1::PlanRequest::descriptor() ||
         method.input_type() == v1::ApplyRequest::descriptor();
}

// The caller owns the result.
grpc_byte_buffer* Unwrapped(grpc::ByteBuffer& message) {
  std::vector<grpc::Slice> slices;
  message.Dump(&slices);
  message.Clear();
  std::vector<grpc_slice> raw = Transformed(slices, [](const grpc::Slice& slice) { return slice.c_slice(); });
  grpc_byte_buffer* buffer = grpc_raw_byte_buffer_create(raw.data(), raw.size());
  std::ranges::for_each(raw, grpc_slice_unref);
  return buffer;
}

}  // namespace

// A user's requests arrive one at a time, so one who sends slowly or much holds up nobody else.
struct Gate::User {
  Budget chart_turn{1};
  Budget other_turn{1};
};

// gRPC reads the request of a unary method before it calls anything, so each is registered as a stream.
class Gate::Handler final : public grpc::internal::MethodHandler {
 public:
  Handler(Gate& gate, const MethodDescriptor& method)
      : path(fmt::format("/{}/{}", method.service()->full_name(), method.name())),
        gate_(gate),
        method_(method) {}

  void RunHandler(const HandlerParameter& call) override {
    const absl::Status status = gate_.Pass(method_, call);
    if (status.ok()) return;
    // The heap would keep the room that a refused request took.
    if (absl::IsResourceExhausted(status) || absl::IsOutOfRange(status)) malloc_trim(0);
    const auto refuse = [&](Gate*, grpc::ServerContext* context, auto* /*stream*/) {
      return ToGrpc(status, *context);
    };
    grpc::internal::BidiStreamingHandler<Gate, grpc::ByteBuffer, grpc::ByteBuffer>(refuse, &gate_)
        .RunHandler(call);
  }

  const std::string path;

 private:
  Gate& gate_;
  const MethodDescriptor& method_;
};

Gate::Gate(operations::Context& context, operations::Runner& runner, Authenticator authenticate)
    : authenticate_(std::move(authenticate)),
      service_(MakeService(context, runner, [](const grpc::ServerContext&) { return *passed_caller; })) {
  const auto& methods = *v1::PlanRequest::descriptor()->file()->FindServiceByName("BelayService");
  for (int i = 0; i < methods.method_count(); ++i) {
    auto* handler =
        new Handler(*this, *methods.method(i));  // The method owns it, and the service the method.
    AddMethod(new grpc::internal::RpcServiceMethod(handler->path.c_str(),
                                                   grpc::internal::RpcMethod::BIDI_STREAMING, handler));
  }
}

std::shared_ptr<Gate::User> Gate::Enter(const std::string& name) {
  const MutexLock lock(mutex_);
  std::erase_if(users_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<User>& known = users_[name];
  if (known.use_count() >= kMaxCallsPerUser) return nullptr;
  std::shared_ptr<User> user = known.lock();
  if (user == nullptr) known = user = std::make_shared<User>();
  return user;
}

absl::Status Gate::Pass(const MethodDescriptor& method, const Call& call) {
  auto& context = *static_cast<grpc::ServerContext*>(call.server_context);
  BELAY_ASSIGN_OR_RETURN(operations::Caller caller, authenticate_(context));
  const std::shared_ptr<User> user = Enter(caller.name);
  if (user == nullptr) return ResourceExhausted("a user has at most {} calls open at once", kMaxCallsPerUser);
  grpc::internal::MethodHandler& handler = *std::invoke(&Gate::GetHandler, *service_, method.index());
  const auto run = [&](void* request, const grpc::Status& parsed) {
    passed_caller = &caller;
    handler.RunHandler({call.call, call.server_context, request, parsed, nullptr, nullptr});
    passed_caller = nullptr;
    return absl::OkStatus();
  };

  const auto abandoned = [&] { return context.IsCancelled(); };
  const bool large = CarriesChart(method) || method.client_streaming();
  Budget::Share turn = (large ? user->chart_turn : user->other_turn).Take(1, kGatePatience, abandoned);
  if (turn == nullptr)
    return ResourceExhausted(
        "a user's requests are read one at a time, and earlier ones have taken a minute");
  // Such a method checks the caller's rights, and then reads for itself.
  if (method.client_streaming()) return run(nullptr, grpc::Status::OK);

  grpc::internal::ServerReaderWriterBody<grpc::ByteBuffer, grpc::ByteBuffer> stream(call.call, &context);
  const ReadLimits& limits = large ? kChartRequest : kOtherRequest;
  BELAY_ASSIGN_OR_RETURN(grpc::ByteBuffer message, ReadMessage(context, limits, [&](grpc::ByteBuffer* next) {
                           return stream.Read(next);
                         }));
  const std::size_t most = std::min(limits.bytes, kParsedRequestBytes);
  BELAY_ASSIGN_OR_RETURN(const std::size_t size, ParsedSize(message, *method.input_type(), most));
  if (size > most) {
    return ResourceExhausted("the request would take more than the limit of {} MiB in memory{}", most >> 20,
                             large ? "; a chart has at most 16 MiB, and its values 8 MiB" : "");
  }
  if (size > kUncountedRequestBytes) {
    caller.request_share = ParsedRequests().Take(size, kGatePatience, abandoned);
    if (caller.request_share == nullptr) {
      return ResourceExhausted(
          "requests in flight have held their limit of {} MiB for a minute; try again later",
          kParsedRequestBytes >> 20);
    }
  }
  grpc::Status parsed;
  void* request = handler.Deserialize(call.call->call(), Unwrapped(message), &parsed, nullptr);
  if (size > kOtherRequest.bytes) malloc_trim(0);
  turn.reset();
  return run(request, parsed);
}

}  // namespace belay::api
