find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(MUSTER_CSV csv REQUIRED)
pkg_check_modules(table_libraries REQUIRED IMPORTED_TARGET icu-uc libzip re2)

muster_layer(data
  PUBLIC muster::values
  PRIVATE muster::kernels nlohmann_json::nlohmann_json PkgConfig::table_libraries ZLIB::ZLIB ${MUSTER_CSV})
