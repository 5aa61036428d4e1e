belay_library(sources belay_runtime)
