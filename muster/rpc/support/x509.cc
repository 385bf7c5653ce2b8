#include "muster/rpc/support/x509.h"

#include <openssl/err.h>

#include <algorithm>
#include <ctime>
#include <limits>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal::x509 {
namespace {

Bio Source(std::string_view text) {
  const size_t size = std::min<size_t>(text.size(), std::numeric_limits<int>::max());
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(size)));
}

template <typename Object, typename Read>
Object ReadNext(const Bio& source, Read read) {
  std::string no_password;  // Without one, OpenSSL would ask on the terminal.
  Object object(source ? read(source.get(), nullptr, nullptr, no_password.data()) : nullptr);
  ERR_clear_error();
  return object;
}

}  // namespace

Certificate ParseCertificate(std::string_view pem) {
  return ReadNext<Certificate>(Source(pem), PEM_read_bio_X509);
}

Key ParseKey(std::string_view pem) { return ReadNext<Key>(Source(pem), PEM_read_bio_PrivateKey); }

Request ParseRequest(std::string_view pem) {
  return ReadNext<Request>(Source(pem), PEM_read_bio_X509_REQ);
}

std::vector<Certificate> ParseCertificates(std::string_view pem) {
  const Bio source = Source(pem);
  std::vector<Certificate> all;
  while (Certificate one = ReadNext<Certificate>(source, PEM_read_bio_X509)) {
    all.push_back(std::move(one));
  }
  return all;
}

absl::StatusOr<std::vector<RevocationList>> ParseRevocationLists(std::string_view pem) {
  constexpr std::string_view kStart = "-----BEGIN " PEM_STRING_X509_CRL;
  std::vector<RevocationList> lists;
  for (size_t at = pem.find(kStart); at != std::string_view::npos;) {
    const size_t next = pem.find(kStart, at + 1);
    const Bio source = Source(pem.substr(at, next - at));
    lists.push_back(ReadNext<RevocationList>(source, PEM_read_bio_X509_CRL));
    if (!lists.back()) return InvalidArgument("a list of revoked certificates is damaged");
    at = next;
  }
  return lists;
}

bool IsListed(X509* certificate, const std::vector<RevocationList>& lists) {
  return std::ranges::any_of(lists, [&](const RevocationList& list) {
    return X509_CRL_get0_by_cert(list.get(), nullptr, certificate) == 1;
  });
}

absl::Time ExpiryOf(const X509* certificate) {
  std::tm expiry{};
  if (ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &expiry) != 1) return absl::InfinitePast();
  return absl::FromTM(expiry, absl::UTCTimeZone());
}

std::string CommonName(const X509_NAME* subject) {
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, index) >= 0) return "";
  const ASN1_STRING* const name = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index));
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(name)),
          static_cast<size_t>(ASN1_STRING_length(name))};
}

}  // namespace muster::internal::x509
