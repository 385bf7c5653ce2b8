# Muster inside a program that has gRPC servers and channels, and ops, of its own.
pkg_check_modules(host_grpc REQUIRED IMPORTED_TARGET grpc++)

add_executable(task_with_own_op programs/task_with_own_op.cc)
target_link_libraries(task_with_own_op PRIVATE muster::cluster muster::kernels)

muster_test(embedding executor_contract muster::cluster muster::serving PkgConfig::host_grpc)
add_dependencies(embedding_test task_with_own_op)
target_compile_definitions(embedding_test PRIVATE
  TASK_PROGRAM="$<PATH:RELATIVE_PATH,$<TARGET_FILE:task_with_own_op>,${PROJECT_SOURCE_DIR}>")
