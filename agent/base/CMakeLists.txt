belay_library(base belay_model OpenSSL::Crypto)
