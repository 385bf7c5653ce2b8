// Who is at the other end of a site's connection, and whether they may still be there.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "muster/rpc/support/tls_support.h"
#include "muster/service/tls.h"

namespace muster::internal {

// Fails with INVALID_ARGUMENT unless it is fit to name a site, and so also a file.
absl::Status CheckSiteName(std::string_view name);

// The common name in a PEM certificate, whatever characters it has. Fails with INVALID_ARGUMENT if
// there is no certificate, or it has not exactly one.
absl::StatusOr<std::string> NameInCertificate(std::string_view pem);

// The files for one end of a connection at this address. Fails with INVALID_ARGUMENT unless all
// three are given, or none is and the address is loopback.
absl::StatusOr<std::optional<TlsMaterial>> LoadMutualTls(const std::optional<TlsOptions>& tls,
                                                         const Address& address);

// A certificate that TLS has verified.
struct VerifiedCertificate {
  static absl::StatusOr<VerifiedCertificate> Parse(std::string pem);

  std::string pem;
  std::string name;
  absl::Time expiry;

  // The version of the authorities' file that was last found not to revoke it.
  std::optional<std::string> cleared_by;
};

// TLS checks a certificate only when a connection is made, and does not look for revocations. This
// does both for as long as the connection lasts. Safe on any thread.
class CertificateWatch {
 public:
  // `tls` has been loaded.
  explicit CertificateWatch(const TlsMaterial& tls);

  // Fails with UNAUTHENTICATED if the certificate has expired, or if the authorities' file, which
  // is read again when it changes, lists it as revoked or has a damaged list.
  absl::Status Check(VerifiedCertificate& certificate);

 private:
  std::mutex mutex_;
  // Without this end's own files, so that trouble with those cannot hide a revocation.
  TlsMaterial authorities_;
};

}  // namespace muster::internal
