belay_test(admission_cluster belay_admission)
# Its webhook and its admission policy apply to the whole cluster.
set_tests_properties(admission_cluster PROPERTIES RUN_SERIAL ON)
