# muster_precompile(TARGET [HEADER...] [KEY text...])
#
# Precompiles the headers that nearly every source includes, and any further ones, whose versions
# KEY gives. Parsing them once saves a third of the build.
function(muster_precompile target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "KEY")
  set(headers ${arg_UNPARSED_ARGUMENTS}
    <algorithm> <array> <atomic> <cmath> <complex> <condition_variable> <functional> <map> <memory>
    <mutex> <optional> <span> <string> <variant> <vector> <absl/container/inlined_vector.h>
    <absl/functional/any_invocable.h> <absl/functional/function_ref.h> <absl/status/statusor.h>
    <absl/time/time.h>)
  target_precompile_headers(${target} PRIVATE ${headers})
  # A precompiled header differs from one build folder to the next, so ccache keys on this instead.
  file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.gch.sum
       CONTENT "${headers} ${CMAKE_CXX_COMPILER_VERSION} ${absl_VERSION}${arg_KEY}")
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

# muster_layer(NAME [PUBLIC target...] [PRIVATE target...])
#
# Makes the library muster::NAME from every source below the current folder. Its include root holds
# nothing but a link to that folder, so an include against the layers fails to compile.
function(muster_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PUBLIC;PRIVATE")
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root}/muster)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/muster/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(muster_${name} STATIC ${sources})
  add_library(muster::${name} ALIAS muster_${name})
  # So that a shared library can hold the layer. Nothing may replace its functions at load time, which
  # lets the compiler inline them as it would in a program.
  set_target_properties(muster_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(muster_${name} PRIVATE -fno-semantic-interposition)
  muster_precompile(muster_${name})
  target_compile_features(muster_${name} PUBLIC cxx_std_20)
  target_include_directories(muster_${name} PUBLIC $<BUILD_INTERFACE:${root}>)
  target_link_libraries(muster_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  # At the end of the folder, when the layer has all its libraries.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL muster_export_layer ${name})")
endfunction()
