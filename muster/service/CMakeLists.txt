find_package(OpenSSL 3 REQUIRED)

muster_layer(service PUBLIC muster::rpc PRIVATE muster::kernels muster::proto OpenSSL::Crypto)
set_source_files_properties(support/process_status.cc PROPERTIES
                            COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
