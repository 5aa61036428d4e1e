belay_library(apply belay_operations)
