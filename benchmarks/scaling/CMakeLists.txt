add_executable(scaling_benchmark scaling_benchmark.cc)
target_link_libraries(scaling_benchmark PRIVATE muster::builder muster::service)
target_compile_definitions(scaling_benchmark PRIVATE MUSTER_PROGRAM="$<TARGET_FILE:muster>")
