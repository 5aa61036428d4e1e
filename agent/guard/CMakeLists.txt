belay_library(guard belay_http belay_inventory simdjson::simdjson)
belay_embed(belay_guard floor_policy ${CMAKE_CURRENT_SOURCE_DIR}/floor_policy.yaml)
belay_embed(belay_guard releasepolicies ${PROJECT_SOURCE_DIR}/deploy/crds/releasepolicies.yaml)
belay_embed(belay_guard deletepermits ${PROJECT_SOURCE_DIR}/deploy/crds/deletepermits.yaml)
