belay_library(backup belay_core belay_journal belay_kube)
