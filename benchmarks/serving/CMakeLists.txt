add_executable(serving_benchmark serving_benchmark.cc)
target_link_libraries(serving_benchmark PRIVATE race muster::serving)
