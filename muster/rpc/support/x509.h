// OpenSSL's objects, owned, and their PEM forms.
#pragma once

#include <openssl/pem.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <openssl/x509.h>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster::internal::x509 {

template <auto kFree>
struct Freer {
  void operator()(auto* object) const { kFree(object); }
};
template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Freer<kFree>>;

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Request = Owned<X509_REQ, X509_REQ_free>;
using RevocationList = Owned<X509_CRL, X509_CRL_free>;

// Each reads the first of its kind in the text, and gives null if there is none.
Certificate ParseCertificate(std::string_view pem);
Key ParseKey(std::string_view pem);
Request ParseRequest(std::string_view pem);

// Those before the first that is damaged.
std::vector<Certificate> ParseCertificates(std::string_view pem);

// All that the text has. Fails with INVALID_ARGUMENT if one is damaged.
absl::StatusOr<std::vector<RevocationList>> ParseRevocationLists(std::string_view pem);

bool IsListed(X509* certificate, const std::vector<RevocationList>& lists);

// The infinite past if the date cannot be read.
absl::Time ExpiryOf(const X509* certificate);

// The common name. Empty unless there is exactly one.
std::string CommonName(const X509_NAME* subject);

}  // namespace muster::internal::x509
