find_package(ZLIB REQUIRED)
pkg_check_modules(table_libraries REQUIRED IMPORTED_TARGET icu-uc libzip)

muster_layer(learning
  PUBLIC muster::builder muster::executors
  PRIVATE muster::serialization PkgConfig::table_libraries ZLIB::ZLIB)
