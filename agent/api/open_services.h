// gRPC's standard health and reflection services, which anyone may call. gRPC's own would read, parse and
// echo a message of any size.
#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace belay::api {

std::shared_ptr<grpc::Service> MakeOpenServices();

}  // namespace belay::api
