belay_library(cli belay_daemon belay_adapters_cli CLI11::CLI11)

set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cc)
add_custom_target(belay_version BYPRODUCTS ${version_source}
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${version_source} -P ${CMAKE_CURRENT_SOURCE_DIR}/version.cmake)

target_sources(belay_cli PRIVATE ${version_source})
set_source_files_properties(${version_source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(belay main/main.cc)
belay_use_common_headers(belay)
target_link_libraries(belay PRIVATE belay_cli)
set_target_properties(belay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(CREATE_LINK belay ${PROJECT_BINARY_DIR}/kubectl-belay SYMBOLIC)
