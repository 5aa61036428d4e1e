belay_library(k3s belay_runtime)
