muster_test(secure_sums muster::sites)
add_dependencies(secure_sums_test muster)
target_compile_definitions(secure_sums_test PRIVATE MUSTER_PROGRAM="$<TARGET_FILE:muster>")
