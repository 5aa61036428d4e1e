belay_library(cli belay_api belay_argocd_plugin CLI11::CLI11)

set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cc)
add_custom_target(belay_version BYPRODUCTS ${version_source}
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${version_source} -P ${CMAKE_CURRENT_SOURCE_DIR}/version.cmake)

add_executable(belay main/main.cc ${version_source})
belay_use_common_headers(belay)
target_link_libraries(belay PRIVATE belay_cli belay_daemon)
set_target_properties(belay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(${version_source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
file(CREATE_LINK belay ${PROJECT_BINARY_DIR}/kubectl-belay SYMBOLIC)
