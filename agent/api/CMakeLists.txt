belay_library(api belay_adapters belay_grpc belay_runner gRPC::grpc++_reflection OpenSSL::Crypto)
