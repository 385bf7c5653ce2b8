# Copies the nth C++ block of each page to PAGE_n.inc, for docs_test.cc to compile.

muster_test(docs muster::cluster muster::kernels muster::learning muster::serving)
target_include_directories(docs_test SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/blocks)
# The manual leaves out the handling of errors.
target_compile_options(docs_test PRIVATE -Wno-unused-result)

file(READ docs_test.cc test_source)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} docs_test.cc)
foreach(page IN LISTS pages)
  cmake_path(GET page STEM stem)
  file(READ ${page} rest)
  set(count 0)
  while(rest MATCHES "```cpp\n([^`]*)```(.*)")
    set(block "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_2}")
    math(EXPR count "${count} + 1")
    file(CONFIGURE OUTPUT blocks/${stem}_${count}.inc CONTENT "@block@" @ONLY)
    if(NOT test_source MATCHES "${stem}_${count}\\.inc")
      message(SEND_ERROR "tests/docs/docs_test.cc does not include block ${count} of ${page}")
    endif()
  endwhile()
endforeach()
