find_package(Boost 1.81 REQUIRED COMPONENTS context)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

muster_layer(base
  PUBLIC absl::any_invocable absl::flat_hash_map absl::flat_hash_set absl::function_ref
         absl::inlined_vector absl::status absl::statusor absl::str_format absl::strings absl::time
         Threads::Threads
  PRIVATE Boost::context Boost::headers OpenSSL::Crypto PkgConfig::xxhash spdlog::spdlog)
