find_package(Protobuf REQUIRED)
find_program(MUSTER_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
pkg_check_modules(bare_grpc REQUIRED IMPORTED_TARGET grpc++)

set(generated bare.pb.cc bare.grpc.pb.cc)
add_custom_command(OUTPUT ${generated} DEPENDS bare.proto
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${MUSTER_GRPC_PLUGIN} bare.proto)

add_library(bare_grpc STATIC bare_grpc.cc ${generated})
target_include_directories(bare_grpc SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(bare_grpc INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bare_grpc PRIVATE protobuf::libprotobuf PkgConfig::bare_grpc)

add_library(race STATIC race.cc)
target_link_libraries(race PUBLIC bare_grpc muster::base)

add_executable(remote_benchmark remote_benchmark.cc)
target_link_libraries(remote_benchmark PRIVATE race muster::builder muster::service)
