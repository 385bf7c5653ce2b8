# Each source here is a program, and a test that passes if the program succeeds.

file(GLOB examples CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE muster::cluster muster::kernels muster::serving)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
