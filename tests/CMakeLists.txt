# Each folder here mirrors a layer and becomes one Catch2 program, FOLDER_test.

find_package(Catch2 2.13 REQUIRED)

add_library(muster_test_main STATIC support/main.cc)
target_link_libraries(muster_test_main PUBLIC Catch2::Catch2)
target_compile_definitions(muster_test_main PUBLIC CATCH_CONFIG_FAST_COMPILE)
# Tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(muster_test_main PUBLIC -O0)

# Tests include their helpers as "tests/FOLDER/FILE.h".
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/tests)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/tests/tests SYMBOLIC)
target_include_directories(muster_test_main PUBLIC ${PROJECT_BINARY_DIR}/include/tests)

# muster_test(NAME target...) builds every source in the current folder into NAME_test. It runs in
# the root of the checkout, so data files are named from there.
function(muster_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE muster_test_main ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
