#include "muster/tools/flags/tls_flags.h"

namespace muster::internal {

std::optional<TlsOptions> TlsIfNamed(const TlsOptions& files) {
  if (files.ca_file.empty() && files.certificate_file.empty() && files.key_file.empty()) return {};
  return files;
}

std::vector<Flag> TlsFlags::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--tls-ca", &files_.ca_file, "The CA that signed the certificates of the other end"},
      {"--tls-cert", &files_.certificate_file, "This process's certificate"},
      {"--tls-key", &files_.key_file, "Its private key"}};
  return Joined({std::move(flags), Grouped("TLS", own)});
}

}  // namespace muster::internal
