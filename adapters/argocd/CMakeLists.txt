belay_library(argocd belay_inventory)
add_subdirectory(plugin)
