belay_library(fleet belay_runtime)
