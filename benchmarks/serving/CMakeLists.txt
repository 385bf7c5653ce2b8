add_executable(serving_benchmark serving_benchmark.cc)
target_link_libraries(serving_benchmark PRIVATE race muster::serving)

# The clients of benchmarks/python_server.py.
pkg_check_modules(load_grpc REQUIRED IMPORTED_TARGET grpc++)
add_executable(policy_load policy_load.cc)
target_link_libraries(policy_load PRIVATE muster::serving PkgConfig::load_grpc)
