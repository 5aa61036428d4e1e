belay_library(fleet belay_inventory)
