muster_test(cluster muster::builder muster::cluster muster_proto)
add_dependencies(cluster_test muster)
target_compile_definitions(cluster_test PRIVATE MUSTER_PROGRAM="$<PATH:RELATIVE_PATH,$<TARGET_FILE:muster>,${PROJECT_SOURCE_DIR}>")
