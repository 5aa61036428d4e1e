belay_library(daemon belay_api absl::cleanup)
