find_package(Protobuf REQUIRED)
find_program(MUSTER_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
pkg_check_modules(bare_grpc REQUIRED IMPORTED_TARGET grpc++)

set(generated bare.pb.cc bare.grpc.pb.cc)
add_custom_command(OUTPUT ${generated} DEPENDS bare.proto
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${MUSTER_GRPC_PLUGIN} bare.proto)

add_executable(remote_benchmark bare_grpc.cc remote_benchmark.cc ${generated})
target_include_directories(remote_benchmark SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(remote_benchmark
  PRIVATE muster::builder muster::service protobuf::libprotobuf PkgConfig::bare_grpc)
