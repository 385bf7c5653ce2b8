# A user's project that links Muster into a shared library, beside a gRPC service of its own, gRPC's
# standard health messages, TFF's service, and classes generated from one of Muster's .proto files.
cmake_minimum_required(VERSION 3.25)
project(MusterHost LANGUAGES CXX)

find_package(Muster 0.1 REQUIRED)
find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
set(GRPC_PROTO_DIR /usr/share/grpc-proto CACHE PATH "The folder that holds grpc/health/v1/health.proto")

set(protoc protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} -I${GRPC_PROTO_DIR} -I${Muster_PROTO_DIR})
set(generated greeter.pb.cc greeter.grpc.pb.cc tff.pb.cc grpc/health/v1/health.pb.cc
              muster/proto/status.pb.cc)
add_custom_command(OUTPUT ${generated} DEPENDS greeter.proto tff.proto
  COMMAND ${protoc} --cpp_out=. greeter.proto tff.proto grpc/health/v1/health.proto
          muster/proto/status.proto
  COMMAND ${protoc} --grpc_out=. --plugin=protoc-gen-grpc=${GRPC_PLUGIN} greeter.proto)

add_library(host SHARED host.cc ${generated})
target_include_directories(host PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(host PRIVATE muster::muster PkgConfig::grpc protobuf::libprotobuf)
target_link_options(host PRIVATE -Wl,--no-undefined)

add_executable(plain_host main.cc)
target_link_libraries(plain_host PRIVATE host)

# The same, in a program that has turned gRPC's reflection on for all its servers.
add_executable(reflecting_host main.cc)
target_link_libraries(reflecting_host PRIVATE host -Wl,--no-as-needed ${GRPC_REFLECTION})
target_compile_definitions(reflecting_host PRIVATE HAS_REFLECTION)
