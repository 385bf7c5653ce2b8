# The extension module muster._core, for the interpreter that MUSTER_PYTHON names.

set(Python_EXECUTABLE ${MUSTER_PYTHON})
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 2.15 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
# The domain keeps our types apart from those of other packages that use nanobind.
nanobind_add_module(muster_python NB_DOMAIN muster NB_SUPPRESS_WARNINGS NOSTRIP PROTECT_STACK ${sources})
set_target_properties(muster_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(muster_python PRIVATE muster::muster absl::cord absl::synchronization)

# TensorFlow and PyTorch bring their own Abseil, Eigen and Protobuf. With one symbol exported, neither
# side can bind to the other's copy of a template or an inline function.
target_link_options(muster_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The module loads a copy of Protobuf's library, for the reason that the script gives. Debian's static
# one is not position-independent.
find_package(Protobuf 3.21 REQUIRED)
cmake_path(GET Python_EXECUTABLE PARENT_PATH python_programs)
find_program(MUSTER_PATCHELF patchelf HINTS ${python_programs} REQUIRED)
execute_process(COMMAND ${MUSTER_PATCHELF} --print-soname ${Protobuf_LIBRARY} OUTPUT_VARIABLE soname
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(own_libraries ${CMAKE_CURRENT_BINARY_DIR}/lib)
add_custom_command(OUTPUT ${own_libraries}/${soname} DEPENDS isolate_protobuf.sh ${Protobuf_LIBRARY}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolate_protobuf.sh ${MUSTER_PATCHELF} ${Protobuf_LIBRARY} ${own_libraries}/${soname})
target_sources(muster_python PRIVATE ${own_libraries}/${soname})
set_target_properties(muster_python PROPERTIES BUILD_RPATH ${own_libraries})

# A checkout's package is used where it lies, with PYTHONPATH=python.
if(NOT SKBUILD)
  set_target_properties(muster_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/muster)
endif()

muster_precompile(muster_python <nanobind/nanobind.h> <nanobind/stl/optional.h> <nanobind/stl/string.h>
                  <nanobind/stl/string_view.h> <nanobind/stl/vector.h> KEY ${Python_VERSION} ${nanobind_VERSION})
