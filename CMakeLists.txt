cmake_minimum_required(VERSION 3.25)
project(Muster VERSION 0.1.0 LANGUAGES C CXX)

option(MUSTER_BUILD_PROGRAM "Build the muster program" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_INSTALL "Add the rules that install Muster" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(MUSTER_PYTHON "" CACHE FILEPATH "A Python with nanobind, for which to build the module muster._core")

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)
include(cmake/Install.cmake)

find_package(absl REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# From the bottom up. A layer can include only the layers that it links. They build under layers/,
# because build/muster is the program.
foreach(layer IN ITEMS base types values proto serialization engine kernels gpu builder executors
                       rpc service serving cluster data privacy learning sites)
  add_subdirectory(muster/${layer} layers/${layer})
endforeach()
if(MUSTER_BUILD_PROGRAM OR MUSTER_BUILD_TESTS)
  add_subdirectory(muster/tools layers/tools)
endif()

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(MUSTER_PYTHON ${Python_EXECUTABLE})
endif()
if(EXISTS "${MUSTER_PYTHON}")
  add_subdirectory(python/native)
endif()

if(MUSTER_INSTALL)
  muster_install_package()
endif()

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Wheel.cmake)
  muster_install_for_wheel($<TARGET_FILE:muster> $<TARGET_FILE:muster_python>)
endif()

if(MUSTER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
