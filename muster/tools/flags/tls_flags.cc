#include "muster/tools/flags/tls_flags.h"

namespace muster::internal {

std::optional<TlsOptions> TlsIfNamed(const TlsOptions& files) {
  if (files.ca_file.empty() && files.certificate_file.empty() && files.key_file.empty()) return {};
  return files;
}

std::vector<Flag> TlsFlags::After(std::vector<Flag> flags) {
  flags.insert(flags.end(),
               {{"--tls-ca", &files_.ca_file,
                 "The CA that signed the certificates of the servers that it dials"},
                {"--tls-cert", &files_.certificate_file, "The certificate to show them"},
                {"--tls-key", &files_.key_file, "Its private key"}});
  return flags;
}

}  // namespace muster::internal
