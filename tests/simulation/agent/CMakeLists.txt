find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(simulate ${sources})
belay_use_common_headers(simulate)
target_link_libraries(simulate PRIVATE belay_adapters belay_admission belay_runner Boost::context)

add_test(NAME simulation COMMAND simulate --runs 5000)
add_test(NAME scenarios COMMAND simulate --scenarios ${PROJECT_SOURCE_DIR}/tests/simulation/scenarios)
set_tests_properties(simulation scenarios PROPERTIES LABELS simulation TIMEOUT 600)
