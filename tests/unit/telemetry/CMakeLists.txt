belay_test(telemetry THREADS belay_telemetry belay_base)
