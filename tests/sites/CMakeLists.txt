muster_test(sites muster::sites)
add_dependencies(sites_test muster)
target_compile_definitions(sites_test PRIVATE MUSTER_PROGRAM="$<PATH:RELATIVE_PATH,$<TARGET_FILE:muster>,${PROJECT_SOURCE_DIR}>")
add_subdirectory(secure)
