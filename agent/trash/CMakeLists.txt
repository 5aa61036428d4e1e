belay_library(trash belay_admission belay_runtime)
belay_embed(belay_trash hold ${CMAKE_CURRENT_SOURCE_DIR}/hold.yaml)
