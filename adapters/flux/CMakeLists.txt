belay_library(flux belay_runtime)
