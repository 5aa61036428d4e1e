belay_library(runtime belay_core belay_helm belay_journal belay_kube belay_telemetry)
belay_embed(belay_runtime default_policy ${PROJECT_SOURCE_DIR}/deploy/policies/default.yaml)
