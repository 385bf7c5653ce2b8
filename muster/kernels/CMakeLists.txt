find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_library(MUSTER_FARMHASH farmhash REQUIRED)
find_library(MUSTER_GIF gif REQUIRED)
find_library(MUSTER_LEVELDB leveldb REQUIRED)
find_package(Protobuf 3.21 REQUIRED)
pkg_check_modules(kernel_libraries REQUIRED IMPORTED_TARGET
                  icu-uc libhwy libjpeg libpng re2 sqlite3 zlib)

muster_layer(kernels
  PUBLIC muster::engine
  PRIVATE muster::serialization Eigen3::Eigen PkgConfig::kernel_libraries
          ${MUSTER_FARMHASH} ${MUSTER_GIF} ${MUSTER_LEVELDB} protobuf::libprotobuf)
target_compile_definitions(muster_kernels PRIVATE EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)
set_source_files_properties(numerics.cc PROPERTIES COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
