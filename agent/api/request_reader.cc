#include "agent/api/request_reader.h"

#include <absl/strings/numbers.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpc/grpc.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/operations/apply/inflater.h"

namespace belay::api {
namespace {

absl::Status MessageTooLarge(std::size_t limit) {
  return ResourceExhausted("the request is larger than the limit of {} bytes for this call", limit);
}

int PeerPort(int socket) {
  sockaddr_in6 peer{};  // The port is in the same place for IPv4.
  socklen_t size = sizeof peer;
  const bool connected = getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
  return connected && (peer.sin6_family == AF_INET || peer.sin6_family == AF_INET6) ? ntohs(peer.sin6_port)
                                                                                    : -1;
}

// Counts what arrives on a call's connection. gRPC does not tell, but the kernel does.
class Inflow {
 public:
  // `peer` ends with the client's port.
  explicit Inflow(const std::string& peer) {
    if (!absl::SimpleAtoi(peer.substr(peer.rfind(':') + 1), &port_)) return;
    std::error_code error;
    int matches = 0;
    for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
         entry.increment(error)) {
      int fd = -1;
      if (!absl::SimpleAtoi(entry->path().filename().native(), &fd) || PeerPort(fd) != port_) continue;
      // Two clients can have the same port. Then neither is judged by the other's bytes.
      socket_ = ++matches == 1 ? fd : -1;
    }
    start_ = Total();
  }

  std::uint64_t bytes() const { return std::max(Total(), start_) - start_; }

 private:
  std::uint64_t Total() const {
    tcp_info info{};
    socklen_t size = sizeof info;
    const bool known =
        PeerPort(socket_) == port_ && getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
    return known ? info.tcpi_bytes_received : 0;
  }

  int port_ = 0;
  int socket_ = -1;
  std::uint64_t start_ = 0;
};

// Looks at a read that does not finish at once, for as long as it exists.
class ReadWatch {
 public:
  ReadWatch(grpc::ServerContext& call, const ReadLimits& limits)
      : call_(call), limits_(limits), deadline_(Clock::now() + limits.patience) {
    LookAgain();
  }

 private:
  void LookAgain() {
    tasks_.Post([this] { Look(); }, std::chrono::milliseconds(10));
  }

  void Look() {
    // TLS and HTTP/2 add to a message, and small calls can share its connection.
    const std::size_t most = limits_.bytes + limits_.bytes / 32 + (std::size_t{256} << 10);
    if (!inflow_) inflow_.emplace(call_.peer());
    if (inflow_->bytes() > most) return End(MessageTooLarge(limits_.bytes));
    if (Clock::now() < deadline_) return LookAgain();
    End(absl::DeadlineExceededError(
        fmt::format("the request did not arrive within {} s", limits_.patience.count())));
  }

  void End(const absl::Status& status) const {
    grpc_call_cancel_with_status(call_.c_call(), static_cast<grpc_status_code>(status.raw_code()),
                                 Message(status).c_str(), nullptr);
  }

  grpc::ServerContext& call_;
  const ReadLimits limits_;
  const Clock::time_point deadline_;
  std::optional<Inflow> inflow_;
  TaskGroup tasks_{1};
};

// No request starts with either byte: the first is no valid tag, and none has a number as its field 15.
bool IsCompressed(const std::vector<grpc::Slice>& slices) {
  const auto first = std::ranges::find_if(slices, [](const grpc::Slice& slice) { return slice.size() > 0; });
  return first != slices.end() && (*first->begin() == 0x1f || *first->begin() == 0x78);
}

absl::StatusOr<grpc::ByteBuffer> InflateMessage(std::vector<grpc::Slice> slices, std::size_t limit) {
  constexpr std::size_t kPieceBytes = std::size_t{64} << 10;
  std::size_t next = 0;
  grpc::Slice current;
  operations::Inflater inflater([&]() -> std::string_view {
    for (current = {}; current.size() == 0 && next < slices.size(); ++next)
      current = std::exchange(slices[next], {});
    return {reinterpret_cast<const char*>(current.begin()), current.size()};
  });
  std::vector<grpc::Slice> inflated;
  for (std::size_t size = 0; size <= limit;) {
    const std::optional<std::string> piece = inflater.Read(kPieceBytes);
    if (!piece) return InvalidArgument("the request cannot be decompressed");
    if (piece->empty()) return grpc::ByteBuffer(inflated.data(), inflated.size());
    size += piece->size();
    inflated.emplace_back(*piece);
  }
  return MessageTooLarge(limit);
}

// Counts the fields up to the input's limit, and stops past `most`. False for a malformed message.
bool CountFields(google::protobuf::io::CodedInputStream& input, const google::protobuf::Descriptor& type,
                 std::size_t most, std::size_t& count) {
  using Wire = google::protobuf::internal::WireFormatLite;
  while (const std::uint32_t tag = input.ReadTag()) {
    if (++count > most) return true;
    const google::protobuf::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const Wire::WireType wire = Wire::GetTagWireType(tag);
    if (wire == Wire::WIRETYPE_START_GROUP) return false;
    if (wire != Wire::WIRETYPE_LENGTH_DELIMITED || field == nullptr || field->message_type() == nullptr) {
      if (!Wire::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length) || !input.IncrementRecursionDepth()) return false;
    const auto outer = input.PushLimit(length);
    if (!CountFields(input, *field->message_type(), most, count)) return false;
    if (count > most) return true;
    input.PopLimit(outer);
    input.DecrementRecursionDepth();
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

absl::StatusOr<grpc::ByteBuffer> ReadMessage(grpc::ServerContext& call, const ReadLimits& limits,
                                             const std::function<bool(grpc::ByteBuffer*)>& read) {
  grpc::ByteBuffer message;
  if (ReadWatch watch(call, limits); !read(&message)) return absl::OutOfRangeError("the call has no request");
  if (message.Length() > limits.bytes) return MessageTooLarge(limits.bytes);
  std::vector<grpc::Slice> slices;
  if (!message.Dump(&slices).ok()) return absl::InternalError("the request cannot be read");
  if (!IsCompressed(slices)) return message;
  message.Clear();
  return InflateMessage(std::move(slices), limits.bytes);
}

absl::StatusOr<std::size_t> ParsedSize(const grpc::ByteBuffer& message,
                                       const google::protobuf::Descriptor& type, std::size_t most) {
  constexpr std::size_t kBytesPerField = 96;
  grpc::ByteBuffer shared = message;
  grpc::ProtoBufferReader reader(&shared);
  google::protobuf::io::CodedInputStream input(&reader);
  std::size_t fields = 0;
  if (!CountFields(input, type, most / kBytesPerField, fields))
    return InvalidArgument("the request is no {}", type.full_name());
  return message.Length() + fields * kBytesPerField;
}

}  // namespace belay::api
