add_executable(pool_benchmark pool_benchmark.cc)
target_link_libraries(pool_benchmark PRIVATE muster::builder muster::executors muster::kernels)
