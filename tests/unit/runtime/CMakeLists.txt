belay_test(runtime belay_runtime)
