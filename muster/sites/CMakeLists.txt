find_package(OpenSSL 3 REQUIRED)

muster_layer(sites
  PUBLIC muster::learning muster::service
  PRIVATE muster::kernels muster::proto OpenSSL::Crypto)
