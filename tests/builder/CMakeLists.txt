muster_test(builder muster::builder muster::executors muster::kernels muster::serialization)

# Writes what tests/tff/test_builder.py gives to TFF's own worker.
add_executable(export_programs export/main.cc gradient_cases.cc programs.cc)
target_link_libraries(export_programs PRIVATE muster::kernels muster::learning muster::serialization)
target_include_directories(export_programs PRIVATE ${PROJECT_BINARY_DIR}/include/tests)
target_compile_options(export_programs PRIVATE -O0)
