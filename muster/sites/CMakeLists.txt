find_package(Boost 1.81 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)

muster_layer(sites
  PUBLIC muster::learning muster::service
  PRIVATE muster::kernels muster::proto Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto
          tomlplusplus::tomlplusplus)
