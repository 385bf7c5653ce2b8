// The certificates of a federation: what `muster certs` does. All files are PEM, and all keys are
// ECDSA on P-256. Every function blocks, and none replaces a private key.
//
// An authority is a folder. Its ca.crt is public, and every site and the coordinator needs a copy.
// That file also lists the revoked certificates, so no further option is needed to honour those.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster {

// A certificate or a request that has been written.
struct CertificateFile {
  std::string path;
  std::string name;
  // The SHA-256 of the public key, in hexadecimal. It stays the same when a certificate is renewed.
  std::string fingerprint;
  absl::Time expiry = absl::InfiniteFuture();
};

// Writes ca.key and ca.crt, which is valid for ten years. Fails with ALREADY_EXISTS if the folder
// has an authority.
absl::StatusOr<CertificateFile> MakeAuthority(const std::string& folder);

// Writes NAME.csr into the folder, and NAME.key unless that exists. Only the first is for sending.
absl::StatusOr<CertificateFile> RequestCertificate(const std::string& name,
                                                   const std::string& folder);

struct SigningOptions {
  // For a coordinator: the host names and IP addresses that sites dial. If there are none, the
  // certificate is a site's. Neither kind can be used as the other.
  std::vector<std::string> hosts;

  // It is cut short to the authority's own.
  absl::Duration lifetime = absl::Hours(365 * 24);
};

// Writes NAME.crt beside the request NAME.csr, and keeps a copy in the authority's folder. It takes
// only the name and the key from the request. Fails with INVALID_ARGUMENT if the request is for
// another name than its file's, and with FAILED_PRECONDITION if its key has been revoked or if a
// valid certificate gives that name to another key.
absl::StatusOr<CertificateFile> SignCertificate(const std::string& authority,
                                                const std::string& request_path,
                                                const SigningOptions& options = {});

// Adds all the certificates of this name to the list in ca.crt, and gives how many were not yet in
// it. Fails with NOT_FOUND if the authority has signed none.
absl::StatusOr<int> RevokeCertificates(const std::string& authority, const std::string& name);

}  // namespace muster
