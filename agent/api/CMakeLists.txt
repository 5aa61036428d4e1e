belay_library(api belay_adapters belay_backup belay_grpc belay_runner OpenSSL::Crypto)
belay_embed(belay_api login_policy ${CMAKE_CURRENT_SOURCE_DIR}/login.yaml)
belay_embed(belay_api logins ${PROJECT_SOURCE_DIR}/deploy/crds/logins.yaml)
