# Without BELAY_FUZZ it cannot be linked, and is here for clang-tidy.
add_executable(belay_fuzzer EXCLUDE_FROM_ALL entry.cc)
target_link_libraries(belay_fuzzer PRIVATE belay_fuzz_targets)
target_link_options(belay_fuzzer PRIVATE -fsanitize=fuzzer)
set_target_properties(belay_fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
