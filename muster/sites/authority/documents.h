// Makes keys, requests, certificates and revocation lists in memory. A failure of OpenSSL is
// INTERNAL.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/rpc/support/x509.h"

namespace muster::internal::x509 {

absl::StatusOr<Key> MakeKey();
absl::StatusOr<Request> MakeRequest(const std::string& name, EVP_PKEY* key);
absl::StatusOr<Certificate> MakeAuthorityCertificate(EVP_PKEY* key, absl::Time expiry);

struct Issuer {
  Certificate certificate;
  Key key;
};

// A server's certificate for these hosts, or without any a client's. Fails with INVALID_ARGUMENT
// for a host that is neither a name nor an IP address.
absl::StatusOr<Certificate> Issue(const Issuer& issuer, const std::string& name, EVP_PKEY* key,
                                  const std::vector<std::string>& hosts, absl::Time expiry);

// A list with the entries of the earlier ones, and these certificates.
absl::StatusOr<RevocationList> Revoke(const Issuer& issuer,
                                      const std::vector<RevocationList>& earlier,
                                      const std::vector<X509*>& certificates);

absl::StatusOr<std::string> ToPem(const Key& key);
absl::StatusOr<std::string> ToPem(const Request& request);
absl::StatusOr<std::string> ToPem(const Certificate& certificate);
absl::StatusOr<std::string> ToPem(const RevocationList& list);

// See CertificateFile::fingerprint.
absl::StatusOr<std::string> Fingerprint(const EVP_PKEY* key);

}  // namespace muster::internal::x509
