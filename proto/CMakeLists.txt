# belay_proto holds the messages and belay_grpc the service, so that code below the API does not link gRPC.
set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})
file(GLOB protos CONFIGURE_DEPENDS belay/v1/*.proto)
set(messages)
foreach(proto ${protos})
  cmake_path(GET proto STEM stem)
  list(APPEND messages ${out}/belay/v1/${stem}.pb.cc ${out}/belay/v1/${stem}.pb.h)
endforeach()
set(service ${out}/belay/v1/service.grpc.pb.cc ${out}/belay/v1/service.grpc.pb.h)

add_custom_command(
  OUTPUT ${messages} ${service}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${out} ${protos}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --grpc_out ${out}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> belay/v1/service.proto
  DEPENDS ${protos})
add_custom_target(belay_generated DEPENDS ${messages} ${service})

add_library(belay_proto STATIC ${messages})
target_include_directories(belay_proto SYSTEM PUBLIC ${out})
target_link_libraries(belay_proto PUBLIC protobuf::libprotobuf)
add_library(belay_grpc STATIC ${service})
target_link_libraries(belay_grpc PUBLIC belay_proto gRPC::grpc++)
set(optimize -O1)
if(BELAY_SANITIZE)
  set(optimize -O0)
endif()
foreach(target belay_proto belay_grpc)
  add_dependencies(${target} belay_generated)
  target_compile_options(${target} PRIVATE -w ${optimize})
endforeach()

# gRPC serves health checks without their descriptor, which reflection needs. Nothing else refers to it.
find_path(GRPC_PROTOS grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)
set(health ${out}/grpc/health/v1/health.pb.cc)
add_custom_command(OUTPUT ${health}
  COMMAND protobuf::protoc -I ${GRPC_PROTOS} --cpp_out ${out} grpc/health/v1/health.proto)
add_library(belay_health_descriptor STATIC ${health})
target_include_directories(belay_health_descriptor PRIVATE ${out})
target_link_libraries(belay_health_descriptor PRIVATE protobuf::libprotobuf)
target_compile_options(belay_health_descriptor PRIVATE -w -O0)
target_link_libraries(belay_grpc INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,belay_health_descriptor>)
