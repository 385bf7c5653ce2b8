find_package(Boost 1.81 REQUIRED COMPONENTS context)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

muster_layer(base
  PUBLIC absl::any_invocable absl::flat_hash_map absl::flat_hash_set absl::function_ref
         absl::inlined_vector absl::status absl::statusor absl::str_format absl::strings absl::time
         Threads::Threads
  PRIVATE Boost::context Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::icu
          PkgConfig::xxhash spdlog::spdlog)
