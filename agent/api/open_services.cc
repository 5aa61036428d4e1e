// The few messages are read and written by field number, as grpc/health/v1/health.proto and
// grpc/reflection/v1alpha/reflection.proto have them.
#include "agent/api/open_services.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/unknown_field_set.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include "agent/api/request_reader.h"
#include "agent/api/service.h"
#include "agent/base/budget.h"
#include "agent/base/status.h"

namespace belay::api {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;
using OpenStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

constexpr ReadLimits kOpenRequest{std::size_t{4} << 10, std::chrono::minutes(1)};
constexpr std::size_t kMaxOpenCalls = 64;
constexpr const char* kBelayService = "belay.v1.BelayService";
constexpr const char* kHealthService = "grpc.health.v1.Health";

std::string Encoded(const UnknownFieldSet& fields) {
  std::string bytes;
  fields.SerializeToString(&bytes);
  return bytes;
}

std::string BytesField(int number, const std::string& bytes) {
  UnknownFieldSet fields;
  fields.AddLengthDelimited(number, bytes);
  return Encoded(fields);
}

std::string NumberField(int number, std::uint64_t value) {
  UnknownFieldSet fields;
  fields.AddVarint(number, value);
  return Encoded(fields);
}

std::optional<std::string> FindBytesField(const std::string& message, int number) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(message)) return std::nullopt;
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED)
      return field.length_delimited();
  }
  return std::nullopt;
}

absl::StatusOr<std::string> ReadOpenRequest(grpc::ServerContext& call, OpenStream& stream) {
  BELAY_ASSIGN_OR_RETURN(
      const grpc::ByteBuffer message,
      ReadMessage(call, kOpenRequest, [&](grpc::ByteBuffer* next) { return stream.Read(next); }));
  grpc::Slice whole;
  message.DumpToSingleSlice(&whole);
  return std::string(whole.begin(), whole.end());
}

bool WriteOpenResponse(OpenStream& stream, const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return stream.Write(grpc::ByteBuffer(&slice, 1));
}

// The agent listens only once it serves, so the answer never changes.
absl::Status AnswerHealth(bool watch, grpc::ServerContext& call, OpenStream& stream) {
  constexpr int kServing = 1;
  constexpr int kServiceUnknown = 3;
  BELAY_ASSIGN_OR_RETURN(const std::string request, ReadOpenRequest(call, stream));
  const std::string service = FindBytesField(request, 1).value_or("");
  const bool known = service.empty() || service == kBelayService;
  if (!known && !watch) return NotFound("there is no such service");
  WriteOpenResponse(stream, NumberField(1, known ? kServing : kServiceUnknown));
  while (watch && !call.IsCancelled()) Pause(std::chrono::milliseconds(500));
  return absl::OkStatus();
}

void AddWithImports(const google::protobuf::FileDescriptor& file, std::set<std::string>& added,
                    std::string& files) {
  if (!added.insert(file.name()).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  files += BytesField(1, proto.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddWithImports(*file.dependency(i), added, files);
}

// The member of ServerReflectionResponse.message_response.
std::string Reflect(const std::string& request) {
  enum Asks { kFileByName = 3, kFileBySymbol = 4, kExtensionsOfType = 6, kListServices = 7 };
  enum Answers { kFiles = 4, kExtensions = 5, kServices = 6, kFailure = 7 };
  const google::protobuf::DescriptorPool& pool = *google::protobuf::DescriptorPool::generated_pool();
  if (FindBytesField(request, kListServices)) {
    return BytesField(kServices, BytesField(1, BytesField(1, kBelayService)) +
                                     BytesField(1, BytesField(1, kHealthService)));
  }
  if (const auto type = FindBytesField(request, kExtensionsOfType);
      type && pool.FindMessageTypeByName(*type) != nullptr)
    return BytesField(kExtensions, BytesField(1, *type));
  const google::protobuf::FileDescriptor* file = nullptr;
  if (const auto name = FindBytesField(request, kFileByName)) file = pool.FindFileByName(*name);
  if (const auto symbol = FindBytesField(request, kFileBySymbol)) {
    // The pool knows a method only once the file of its service has been loaded.
    pool.FindFileContainingSymbol(symbol->substr(0, symbol->rfind('.')));
    file = pool.FindFileContainingSymbol(*symbol);
  }
  if (file == nullptr)
    return BytesField(kFailure, NumberField(1, grpc::NOT_FOUND) + BytesField(2, "not found"));
  std::set<std::string> added;
  std::string files;
  AddWithImports(*file, added, files);
  return BytesField(kFiles, files);
}

absl::Status AnswerReflection(grpc::ServerContext& call, OpenStream& stream) {
  while (true) {
    const absl::StatusOr<std::string> request = ReadOpenRequest(call, stream);
    if (!request.ok()) return absl::IsOutOfRange(request.status()) ? absl::OkStatus() : request.status();
    if (!WriteOpenResponse(stream, BytesField(2, *request) + Reflect(*request))) return absl::OkStatus();
  }
}

class OpenServices final : public grpc::Service {
 public:
  OpenServices() {
    Add("/grpc.health.v1.Health/Check", std::bind_front(AnswerHealth, false));
    Add("/grpc.health.v1.Health/Watch", std::bind_front(AnswerHealth, true));
    Add("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", AnswerReflection);
    Add("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", AnswerReflection);
  }

 private:
  void Add(const char* path, std::function<absl::Status(grpc::ServerContext&, OpenStream&)> answer) {
    const auto handle = [this, answer = std::move(answer)](OpenServices*, grpc::ServerContext* call,
                                                           OpenStream* stream) {
      // Each open call has a thread, and those with a caller must still get one.
      const Budget::Share place = calls_.Take(1, {});
      return ToGrpc(
          place ? answer(*call, *stream)
                : ResourceExhausted("at most {} health and reflection calls are open at once", kMaxOpenCalls),
          *call);
    };
    AddMethod(new grpc::internal::RpcServiceMethod(
        path, grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<OpenServices, grpc::ByteBuffer, grpc::ByteBuffer>(handle,
                                                                                                   this)));
  }

  Budget calls_{kMaxOpenCalls};
};

}  // namespace

std::shared_ptr<grpc::Service> MakeOpenServices() { return std::make_shared<OpenServices>(); }

}  // namespace belay::api
