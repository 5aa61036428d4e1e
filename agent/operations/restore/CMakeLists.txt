belay_library(restore belay_apply)
