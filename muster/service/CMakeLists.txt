find_package(OpenSSL 3 REQUIRED)
find_library(MUSTER_GRPC_REFLECTION grpc++_reflection REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)

muster_layer(service
  PUBLIC muster::executors muster::serialization
  PRIVATE muster::kernels muster::proto ${MUSTER_GRPC_REFLECTION} PkgConfig::grpc OpenSSL::SSL)
set_source_files_properties(internal/process_status.cc PROPERTIES
                            COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
