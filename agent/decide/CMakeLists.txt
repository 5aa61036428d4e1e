belay_library(decide belay_model)
