belay_test(guard_cluster belay_guard)
# Its webhook and its admission policy apply to the whole cluster.
set_tests_properties(guard_cluster PROPERTIES RUN_SERIAL ON)
