find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_library(MUSTER_DNNL dnnl REQUIRED)
find_library(MUSTER_FARMHASH farmhash REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(kernel_libraries REQUIRED IMPORTED_TARGET libhwy libjpeg libpng re2 sqlite3 zlib)

muster_layer(kernels
  PUBLIC muster::engine
  PRIVATE Eigen3::Eigen PkgConfig::kernel_libraries ${MUSTER_DNNL} ${MUSTER_FARMHASH}
          ${OpenMP_CXX_LIBRARIES})
target_compile_definitions(muster_kernels PRIVATE EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)
