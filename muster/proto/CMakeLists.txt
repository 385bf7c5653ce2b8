find_package(Protobuf 3.21 REQUIRED)

set(generated_root ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_root})
file(GLOB schemas CONFIGURE_DEPENDS *.proto)

muster_layer(proto PUBLIC protobuf::libprotobuf)
target_include_directories(muster_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_root}>)

foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM stem)
  set(generated ${generated_root}/muster/proto/${stem}.pb)
  add_custom_command(OUTPUT ${generated}.cc ${generated}.h DEPENDS ${schema}
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${generated_root} ${schema})
  target_sources(muster_proto PRIVATE ${generated}.cc)
endforeach()

# Muster itself takes only field numbers and descriptors from this code.
target_compile_options(muster_proto PRIVATE -O0)
