#include "muster/rpc/internal/server_credentials.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#include <mutex>
#include <utility>

namespace muster::internal {
namespace {

// gRPC's C++ API has a provider that watches files, but that takes a certificate even if the key is
// still the old one's, and then fails every handshake. Its C API lets us check them first.
class RenewingCredentials final : public grpc::ServerCredentials {
 public:
  explicit RenewingCredentials(TlsMaterial tls) : tls_(std::move(tls)) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const auto request = tls_.authorities.empty()
                             ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    grpc_server_credentials* const credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(request, Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  // gRPC calls this at the start, and before each handshake.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* credentials, grpc_ssl_server_certificate_config** config) try {
    auto& self = *static_cast<RenewingCredentials*>(credentials);
    const std::lock_guard lock(self.mutex_);
    const bool renewed = RenewTls(self.tls_);
    const bool is_first = !std::exchange(self.fetched_, true);
    if (!renewed && !is_first) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const TlsMaterial& tls = self.tls_;
    const grpc_ssl_pem_key_cert_pair pair{tls.key.c_str(), tls.certificate.c_str()};
    // gRPC insists on authorities here. Where no client is asked for a certificate they go unused.
    const std::string& authorities = tls.authorities.empty() ? tls.certificate : tls.authorities;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  } catch (...) {
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_FAIL;  // gRPC keeps what it has.
  }

  std::mutex mutex_;
  TlsMaterial tls_;
  bool fetched_ = false;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MakeServerCredentials(
    const std::optional<TlsMaterial>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  return std::make_shared<RenewingCredentials>(*tls);
}

}  // namespace muster::internal
