find_package(ZLIB REQUIRED)

set(libraries muster::kernels muster::learning muster::service muster::serving)
muster_test(fuzz ${libraries} ZLIB::ZLIB)
target_sources(fuzz_test PRIVATE ../kernels/golden.cc)

# The preset `fuzz` sets it.
if(MUSTER_FUZZ)
  file(GLOB targets CONFIGURE_DEPENDS *_target.cc *_targets.cc)
  add_executable(fuzzer libfuzzer/main.cc ${targets})
  target_include_directories(fuzzer PRIVATE ${PROJECT_BINARY_DIR}/include/tests)
  target_link_libraries(fuzzer PRIVATE ${libraries})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
