find_package(OpenSSL 3 REQUIRED)
find_library(MUSTER_GRPC_REFLECTION grpc++_reflection REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)

muster_layer(rpc
  PUBLIC muster::executors muster::serialization
  PRIVATE muster::proto ${MUSTER_GRPC_REFLECTION} PkgConfig::grpc OpenSSL::SSL)
