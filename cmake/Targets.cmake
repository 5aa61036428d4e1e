# belay_library and belay_test: each makes one target from the sources in the calling folder.

set(BELAY_COMMON_LIBRARIES absl::status absl::statusor absl::strings absl::time fmt::fmt
    nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)

# Compiling each folder as one file instantiates and optimises the libraries' templates once. Names in anonymous
# namespaces must therefore differ within a folder. Other build types stay quick to rebuild.
if(BELAY_PRECOMPILE AND CMAKE_BUILD_TYPE STREQUAL Release)
  set(BELAY_UNITY UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(BELAY_PRECOMPILE)
  set(headers <algorithm> <chrono> <condition_variable> <filesystem> <functional> <map> <memory> <mutex>
      <optional> <ranges> <set> <string> <thread> <vector> <absl/status/statusor.h> <fmt/format.h>
      <nlohmann/json.hpp> <spdlog/spdlog.h>)
  file(CONFIGURE OUTPUT empty.cc CONTENT "")
  add_library(belay_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(belay_headers PRIVATE ${BELAY_COMMON_LIBRARIES})
  target_precompile_headers(belay_headers PRIVATE ${headers})
  if(BUILD_TESTING)
    add_library(belay_test_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cc)
    target_link_libraries(belay_test_headers PRIVATE ${BELAY_COMMON_LIBRARIES} GTest::gmock)
    target_compile_options(belay_test_headers PRIVATE -O0)
    target_precompile_headers(belay_test_headers PRIVATE ${headers} <gmock/gmock.h>)
  endif()
endif()

function(belay_use_common_headers target)
  target_link_libraries(${target} PUBLIC ${BELAY_COMMON_LIBRARIES})
  if(BELAY_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM belay_headers)
  endif()
  if(BELAY_UNITY)
    set_target_properties(${target} PROPERTIES ${BELAY_UNITY})
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# Optimising test bodies triples their compile time and buys nothing. The precompiled header must match.
function(belay_skip_optimising target)
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE GTest::gmock)
  if(BELAY_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM belay_test_headers)
  endif()
endfunction()

# belay_library(NAME [LIBRARY...]) makes belay_NAME.
function(belay_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(belay_${name} STATIC ${sources})
  belay_use_common_headers(belay_${name})
  target_link_libraries(belay_${name} PUBLIC ${ARGN})
endfunction()

# What scripts/test and scripts/sanitize build: the suites outside tests/simulation, those of them with THREADS,
# and the rest.
add_custom_target(sanitized_tests)
add_custom_target(threaded_tests)
add_custom_target(simulation_tests)

# belay_test(NAME [THREADS] [LIBRARY...]) makes NAME_test, labelled with the name of its parent folder. THREADS
# has it run under ThreadSanitizer too, which does not work above gRPC: Debian's is not instrumented.
function(belay_test name)
  cmake_parse_arguments(PARSE_ARGV 1 suite THREADS "" "")
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  belay_use_common_headers(${name}_test)
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main ${suite_UNPARSED_ARGUMENTS})
  belay_skip_optimising(${name}_test)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH parent)
  cmake_path(GET parent FILENAME label)
  add_test(NAME ${name} COMMAND ${name}_test)
  if(NOT label STREQUAL simulation)
    add_dependencies(sanitized_tests ${name}_test)
  endif()
  if(suite_THREADS)
    add_dependencies(threaded_tests ${name}_test)
    list(APPEND label threads)
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "${label}" TIMEOUT 600)
endfunction()

# belay_embed(TARGET NAME FILE) lets TARGET's sources include "NAME.inc": the text of FILE as a string literal.
function(belay_embed target name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
