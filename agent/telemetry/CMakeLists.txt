belay_library(telemetry belay_decide ${PROMETHEUS_CORE})
