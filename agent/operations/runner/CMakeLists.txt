belay_library(runner belay_apply $<TARGET_NAME_IF_EXISTS:belay_teardown> belay_operations absl::cleanup)
