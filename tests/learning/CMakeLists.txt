find_package(nlohmann_json 3.11 REQUIRED)

muster_test(learning muster::learning muster::service nlohmann_json::nlohmann_json)
target_sources(learning_test PRIVATE ../data/fixtures.cc)
add_dependencies(learning_test muster)
target_compile_definitions(learning_test PRIVATE MUSTER_PROGRAM="$<TARGET_FILE:muster>")
