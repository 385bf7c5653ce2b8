// What gRPC's TLS does not say: why a file is no good, and why a handshake failed.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/rpc/support/address.h"

namespace muster::internal {

// Paths of PEM files, and the name that a server must have. TlsOptions documents each of them.
struct TlsFiles {
  std::string certificate_file;
  std::string key_file;
  std::string ca_file;
  std::string server_name;
};

// The texts of those files.
struct TlsMaterial {
  std::string certificate;
  std::string key;
  std::string authorities;
  std::string server_name;

  TlsFiles files;
  std::string files_version;  // Changes when one of them is rewritten or replaced.
};

// Fails with INVALID_ARGUMENT, naming the file, for one that cannot be read, a certificate that has
// expired, or a key that is not the certificate's.
absl::StatusOr<TlsMaterial> LoadTls(const TlsFiles& options);

// Reads the files again if they have changed, and tells whether it took them. If they are no good,
// as when only one of a pair has been replaced so far, it logs why and keeps the old texts.
bool RenewTls(TlsMaterial& tls);

// Shakes hands with the server once more, to learn whether TLS is why a connection failed. Blocks
// for up to about a second. `role` is what the text calls this end.
std::optional<std::string> DiagnoseTls(const Address& address,
                                       const std::optional<TlsMaterial>& tls,
                                       std::string_view role);

}  // namespace muster::internal
