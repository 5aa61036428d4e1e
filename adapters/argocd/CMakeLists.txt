belay_library(argocd belay_runtime)
add_subdirectory(cli)
add_subdirectory(plugin)
