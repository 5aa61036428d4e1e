belay_library(core belay_model)
