find_package(Boost 1.81 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
# Its own CMake package would also ask for the headers of CivetWeb and of curl.
find_library(MUSTER_PROMETHEUS_CORE prometheus-cpp-core REQUIRED)

muster_layer(tools
  PUBLIC muster::builder muster::cluster muster::gpu muster::kernels muster::learning
         muster::service muster::serving
         muster::sites
  PRIVATE Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json ${MUSTER_PROMETHEUS_CORE})
target_compile_definitions(muster_tools PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
# Beast is slow to optimise, and serves only a page every few seconds.
set_source_files_properties(internal/page_server.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)
# It runs once a process, and is slow to optimise.
set_source_files_properties(internal/command_line.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)

# The layer's glob finds these too, which belong to the program alone.
get_target_property(sources muster_tools SOURCES)
list(FILTER sources EXCLUDE REGEX "/(main|operator_new)\\.cc$")
set_target_properties(muster_tools PROPERTIES SOURCES "${sources}")

add_executable(muster main.cc operator_new.cc)
target_link_libraries(muster PRIVATE muster::tools absl::synchronization)
set_target_properties(muster PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
