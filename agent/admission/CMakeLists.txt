belay_library(admission belay_http belay_sources simdjson::simdjson)
belay_embed(belay_admission policy ${CMAKE_CURRENT_SOURCE_DIR}/policy.yaml)
belay_embed(belay_admission releasepolicies ${PROJECT_SOURCE_DIR}/deploy/crds/releasepolicies.yaml)
belay_embed(belay_admission deletepermits ${PROJECT_SOURCE_DIR}/deploy/crds/deletepermits.yaml)
