find_package(Boost 1.81 REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(OpenSSL 3 REQUIRED)

muster_layer(privacy
  PUBLIC muster::values
  PRIVATE Boost::headers Eigen3::Eigen OpenSSL::Crypto)
target_compile_definitions(muster_privacy PRIVATE EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)
