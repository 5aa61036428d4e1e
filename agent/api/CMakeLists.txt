belay_library(api belay_grpc belay_runner gRPC::grpc++_reflection OpenSSL::Crypto)
