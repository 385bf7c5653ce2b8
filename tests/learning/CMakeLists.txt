find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)

muster_test(learning muster::learning muster::service nlohmann_json::nlohmann_json ZLIB::ZLIB)
add_dependencies(learning_test muster)
target_compile_definitions(learning_test PRIVATE MUSTER_PROGRAM="$<TARGET_FILE:muster>")
