find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)

muster_layer(rpc
  PUBLIC muster::executors muster::serialization
  PRIVATE muster::proto PkgConfig::grpc OpenSSL::SSL)
