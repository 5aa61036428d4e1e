belay_library(model)
