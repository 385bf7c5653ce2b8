# No code of protoc's is linked; generator/main.cc says why.
find_package(Protobuf 3.21 REQUIRED)

add_executable(muster_generate_fields generator/main.cc)
target_link_libraries(muster_generate_fields PRIVATE absl::strings protobuf::libprotobuf)
target_compile_options(muster_generate_fields PRIVATE -O0)

set(generated_root ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_root})
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS *.proto)
set(generated ${generated_root}/descriptors.cc)
foreach(schema IN LISTS schemas)
  cmake_path(RELATIVE_PATH schema BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  cmake_path(REPLACE_EXTENSION schema .fields.h)
  list(APPEND generated ${generated_root}/${schema})
endforeach()
add_custom_command(OUTPUT ${generated} DEPENDS ${schemas} muster_generate_fields
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --descriptor_set_out=descriptors.bin ${schemas}
  COMMAND muster_generate_fields descriptors.bin ${generated_root})

muster_layer(proto PUBLIC protobuf::libprotobuf)
# In place of the layer's glob, which finds only the generator.
set_target_properties(muster_proto PROPERTIES SOURCES "${generated}" DISABLE_PRECOMPILE_HEADERS ON)
target_include_directories(muster_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_root}>)

if(MUSTER_INSTALL)
  # Those under support/ describe gRPC's standard services, which have files of their own.
  file(GLOB own_schemas *.proto)
  install(FILES ${own_schemas} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/muster/proto
          COMPONENT development)
endif()
