belay_library(runner belay_apply belay_teardown belay_operations absl::cleanup)
