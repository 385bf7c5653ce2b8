# check.sh builds this against an install. It is compiled here too, so that it is linted.
add_library(installed_user OBJECT cpp/train.cc)
target_link_libraries(installed_user PRIVATE muster::muster)

# So is the project in host/, for which protoc's headers are enough.
find_package(Protobuf REQUIRED)
find_program(MUSTER_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
set(protoc protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR}/host -I/usr/share/grpc-proto -I${PROJECT_SOURCE_DIR})
add_custom_command(OUTPUT greeter.grpc.pb.h DEPENDS host/greeter.proto ${PROJECT_SOURCE_DIR}/muster/proto/status.proto
  COMMAND ${protoc} --cpp_out=. greeter.proto grpc/health/v1/health.proto muster/proto/status.proto
  COMMAND ${protoc} --grpc_out=. --plugin=protoc-gen-grpc=${MUSTER_GRPC_PLUGIN} greeter.proto)
add_library(installed_host OBJECT host/host.cc host/main.cc greeter.grpc.pb.h)
target_include_directories(installed_host SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(installed_host PRIVATE -O0)
target_link_libraries(installed_host PRIVATE muster::muster)
