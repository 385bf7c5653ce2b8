#include "muster/sites/link/identity.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/rpc/support/x509.h"

namespace muster::internal {

absl::Status CheckSiteName(std::string_view name) {
  constexpr size_t kLongest = 64;  // X.509 allows no more in a common name.
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (!name.empty() && name.size() <= kLongest && absl::ascii_isalnum(name[0]) &&
      std::ranges::all_of(name, allowed)) {
    return absl::OkStatus();
  }
  return InvalidArgument("the name ", Quote(name), " must have 1 to ", kLongest,
                         " letters, digits, and the signs - _ and . after the first");
}

absl::StatusOr<std::string> NameInCertificate(std::string_view pem) {
  MUSTER_ASSIGN_OR_RETURN(VerifiedCertificate certificate,
                          VerifiedCertificate::Parse(std::string(pem)));
  return std::move(certificate.name);
}

absl::StatusOr<std::optional<TlsMaterial>> LoadMutualTls(const std::optional<TlsOptions>& tls,
                                                         const Address& address) {
  if (!tls && address.is_local()) return std::nullopt;
  if (!tls) {
    return InvalidArgument(address, " is beyond loopback, so it needs mutual TLS: give --tls-ca, ",
                           "--tls-cert and --tls-key, which `muster certs` makes");
  }
  if (tls->ca_file.empty() || tls->certificate_file.empty() || tls->key_file.empty()) {
    return InvalidArgument("mutual TLS needs all of --tls-ca, --tls-cert and --tls-key");
  }
  const std::string host = address.is_unix() ? "localhost" : address.host;
  MUSTER_ASSIGN_OR_RETURN(TlsMaterial material,
                          LoadTls({tls->certificate_file, tls->key_file, tls->ca_file,
                                   tls->server_name.empty() ? host : tls->server_name}));
  MUSTER_RETURN_IF_ERROR(
      Annotate(x509::ParseRevocationLists(material.authorities).status(), Quote(tls->ca_file)));
  return material;
}

absl::StatusOr<VerifiedCertificate> VerifiedCertificate::Parse(std::string pem) {
  const x509::Certificate certificate = x509::ParseCertificate(pem);
  if (!certificate) return InvalidArgument("there is no PEM certificate");
  std::string name = x509::CommonName(X509_get_subject_name(certificate.get()));
  if (name.empty()) return InvalidArgument("the certificate must have exactly one common name");
  return VerifiedCertificate{std::move(pem), std::move(name), x509::ExpiryOf(certificate.get())};
}

CertificateWatch::CertificateWatch(const TlsMaterial& tls)
    : authorities_{.authorities = tls.authorities, .files = {.ca_file = tls.files.ca_file}} {}

absl::Status CertificateWatch::Check(VerifiedCertificate& certificate) {
  const auto refuse = [&](const auto&... why) {
    return Error(absl::StatusCode::kUnauthenticated, "the certificate of ", Quote(certificate.name),
                 why...);
  };
  if (absl::Now() >= certificate.expiry) return refuse(" has expired");
  const std::lock_guard lock(mutex_);
  RenewTls(authorities_);
  if (certificate.cleared_by == authorities_.files_version) return absl::OkStatus();
  const auto lists = x509::ParseRevocationLists(authorities_.authorities);
  if (!lists.ok()) return refuse(" cannot be checked: ", lists.status().message());
  const x509::Certificate parsed = x509::ParseCertificate(certificate.pem);
  if (!parsed || x509::IsListed(parsed.get(), *lists)) return refuse(" has been revoked");
  certificate.cleared_by = authorities_.files_version;
  return absl::OkStatus();
}

}  // namespace muster::internal
