belay_library(runner belay_apply belay_teardown belay_tracked belay_restore belay_operations absl::cleanup)
