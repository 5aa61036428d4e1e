belay_test(guard belay_guard)
