find_package(ZLIB REQUIRED)

set(libraries muster::cluster muster::kernels muster::learning muster::service muster::serving
              muster::sites)
muster_test(fuzz ${libraries} ZLIB::ZLIB)
target_sources(fuzz_test PRIVATE ../kernels/golden.cc)

# Every build compiles the hooks, so that they are linted and do not rot.
add_library(fuzzer_hooks OBJECT libfuzzer/main.cc)
target_include_directories(fuzzer_hooks PUBLIC ${PROJECT_BINARY_DIR}/include/tests)
target_link_libraries(fuzzer_hooks PUBLIC ${libraries})

# The preset `asan` sets it.
if(MUSTER_FUZZ)
  file(GLOB targets CONFIGURE_DEPENDS *_target.cc *_targets.cc)
  add_executable(fuzzer ${targets} scripted_calls.cc)
  target_link_libraries(fuzzer PRIVATE fuzzer_hooks)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
