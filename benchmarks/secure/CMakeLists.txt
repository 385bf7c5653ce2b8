add_executable(secure_benchmark secure_benchmark.cc)
target_link_libraries(secure_benchmark PRIVATE muster::sites)
