belay_library(argocd belay_runtime)
add_subdirectory(plugin)
