belay_library(telemetry belay_core ${PROMETHEUS_CORE})
