// Reads a call's next message without letting its sender choose how much memory that takes.
//
// gRPC 1.51 checks its limit only once it holds the whole message, inflates one without any limit, and leaves
// Protocol Buffers to make an object of every two bytes.
#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/descriptor.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>

#include "agent/model/common.h"

namespace belay::api {

struct ReadLimits {
  std::size_t bytes = 0;
  Seconds patience{};
};

// Calls `read`, which blocks, and ends the call if too much arrives or nothing does. The result is inflated.
// OutOfRange when the client has no more messages.
absl::StatusOr<grpc::ByteBuffer> ReadMessage(grpc::ServerContext& call, const ReadLimits& limits,
                                             const std::function<bool(grpc::ByteBuffer*)>& read);

// About the memory that `message` takes once it is parsed. It stops counting past `most`.
absl::StatusOr<std::size_t> ParsedSize(const grpc::ByteBuffer& message,
                                       const google::protobuf::Descriptor& type, std::size_t most);

}  // namespace belay::api
