belay_library(sveltos belay_runtime)
