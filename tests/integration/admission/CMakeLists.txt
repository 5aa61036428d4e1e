belay_test(admission_cluster THREADS belay_admission)
target_sources(admission_cluster_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/simulation/agent/admission_policy.cc)
# Its webhook and its admission policy apply to the whole cluster.
set_tests_properties(admission_cluster PROPERTIES RUN_SERIAL ON)
