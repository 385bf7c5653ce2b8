#include "muster/sites/authority/documents.h"

#include <arpa/inet.h>
#include <openssl/bn.h>
#include <openssl/ec.h>
#include <openssl/err.h>

#include <algorithm>
#include <utility>

#include <openssl/x509v3.h>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/sites/policy/sha256.h"

namespace muster::internal::x509 {
namespace {

using Time = Owned<ASN1_TIME, ASN1_TIME_free>;
using Extensions = std::vector<std::pair<int, std::string>>;

// So that a new certificate works at once on a machine whose clock is a little behind.
constexpr absl::Duration kBackdating = absl::Hours(1);

absl::Status Failure(std::string_view action) {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return Error(absl::StatusCode::kInternal, "OpenSSL cannot ", action, ": ",
               reason != nullptr ? reason : "it gives no reason");
}

Time MakeTime(absl::Time time) { return Time(ASN1_TIME_set(nullptr, absl::ToTimeT(time))); }

bool SetCommonName(X509_NAME* subject, const std::string& name) {
  const auto* const bytes = reinterpret_cast<const unsigned char*>(name.c_str());
  return X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_UTF8, bytes, -1, -1, 0) == 1;
}

bool SetRandomSerial(X509* certificate) {
  constexpr int kBits = 127;
  const Owned<BIGNUM, BN_free> number(BN_new());
  return number && BN_rand(number.get(), kBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
         BN_to_ASN1_INTEGER(number.get(), X509_get_serialNumber(certificate)) != nullptr;
}

bool AddExtensions(X509* certificate, X509* issuer, const Extensions& extensions) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  return std::ranges::all_of(extensions, [&](const auto& entry) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, entry.first, entry.second.c_str()));
    return extension && X509_add_ext(certificate, extension.get(), -1) == 1;
  });
}

// Without an issuer, it signs itself.
absl::StatusOr<Certificate> MakeCertificate(const Issuer* issuer, const std::string& name,
                                            EVP_PKEY* key, absl::Time expiry,
                                            Extensions extensions) {
  Certificate made(X509_new());
  X509* const own = made.get();
  X509* const signer = issuer != nullptr ? issuer->certificate.get() : own;
  const Time from = MakeTime(absl::Now() - kBackdating);
  const Time until = MakeTime(expiry);
  extensions.insert(extensions.end(), {{NID_subject_key_identifier, "hash"},
                                       {NID_authority_key_identifier, "keyid"}});
  if (made && from && until && X509_set_version(own, X509_VERSION_3) == 1 && SetRandomSerial(own) &&
      SetCommonName(X509_get_subject_name(own), name) &&
      X509_set_issuer_name(own, X509_get_subject_name(signer)) == 1 &&
      X509_set1_notBefore(own, from.get()) == 1 && X509_set1_notAfter(own, until.get()) == 1 &&
      X509_set_pubkey(own, key) == 1 && AddExtensions(own, signer, extensions) &&
      X509_sign(own, issuer != nullptr ? issuer->key.get() : key, EVP_sha256()) > 0) {
    return made;
  }
  return Failure("make a certificate");
}

// The host goes into OpenSSL's configuration syntax, where a comma would start another entry.
absl::StatusOr<std::string> AlternativeName(const std::string& host) {
  in6_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1 ||
      inet_pton(AF_INET6, host.c_str(), &address) == 1) {
    return Concat("IP:", host);
  }
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (!host.empty() && std::ranges::all_of(host, allowed)) return Concat("DNS:", host);
  return InvalidArgument(Quote(host), " is neither a host name nor an IP address; give no port");
}

bool AddEntry(X509_CRL* list, const ASN1_INTEGER* serial, const ASN1_TIME* date) {
  Owned<X509_REVOKED, X509_REVOKED_free> entry(X509_REVOKED_new());
  // OpenSSL copies both, although it does not declare them const.
  const bool added =
      entry && X509_REVOKED_set_serialNumber(entry.get(), const_cast<ASN1_INTEGER*>(serial)) == 1 &&
      X509_REVOKED_set_revocationDate(entry.get(), const_cast<ASN1_TIME*>(date)) == 1 &&
      X509_CRL_add0_revoked(list, entry.get()) == 1;
  return added && entry.release() != nullptr;
}

template <typename Write>
absl::StatusOr<std::string> WriteToText(Write write) {
  const Bio sink(BIO_new(BIO_s_mem()));
  if (!sink || write(sink.get()) != 1) return Failure("encode a key or a certificate");
  char* text = nullptr;
  const auto size = BIO_get_mem_data(sink.get(), &text);
  return std::string(text, size);
}

}  // namespace

absl::StatusOr<Key> MakeKey() {
  Key key(EVP_EC_gen("P-256"));
  if (key) return key;
  return Failure("make a key");
}

absl::StatusOr<Request> MakeRequest(const std::string& name, EVP_PKEY* key) {
  Request request(X509_REQ_new());
  if (request && SetCommonName(X509_REQ_get_subject_name(request.get()), name) &&
      X509_REQ_set_pubkey(request.get(), key) == 1 &&
      X509_REQ_sign(request.get(), key, EVP_sha256()) > 0) {
    return request;
  }
  return Failure("make a request");
}

absl::StatusOr<Certificate> MakeAuthorityCertificate(EVP_PKEY* key, absl::Time expiry) {
  // Authorities are looked up by name, so two that share a file need different ones.
  MUSTER_ASSIGN_OR_RETURN(const std::string fingerprint, Fingerprint(key));
  return MakeCertificate(nullptr, Concat("Muster authority ", fingerprint.substr(0, 16)), key,
                         expiry,
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign,cRLSign"}});
}

absl::StatusOr<Certificate> Issue(const Issuer& issuer, const std::string& name, EVP_PKEY* key,
                                  const std::vector<std::string>& hosts, absl::Time expiry) {
  Extensions extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                           {NID_key_usage, "critical,digitalSignature"},
                           {NID_ext_key_usage, hosts.empty() ? "clientAuth" : "serverAuth"}};
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    MUSTER_ASSIGN_OR_RETURN(names.emplace_back(), AlternativeName(host));
  }
  if (!names.empty()) extensions.emplace_back(NID_subject_alt_name, Join(names, ","));
  return MakeCertificate(&issuer, name, key, expiry, std::move(extensions));
}

absl::StatusOr<RevocationList> Revoke(const Issuer& issuer,
                                      const std::vector<RevocationList>& earlier,
                                      const std::vector<X509*>& certificates) {
  RevocationList made(X509_CRL_new());
  X509_CRL* const list = made.get();
  const Time now = MakeTime(absl::Now());
  bool ok = made && now && X509_CRL_set_version(list, X509_CRL_VERSION_2) == 1 &&
            X509_CRL_set_issuer_name(list, X509_get_subject_name(issuer.certificate.get())) == 1 &&
            X509_CRL_set1_lastUpdate(list, now.get()) == 1 &&
            X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(issuer.certificate.get())) == 1;
  for (const RevocationList& old : earlier) {
    const STACK_OF(X509_REVOKED)* const entries = X509_CRL_get_REVOKED(old.get());
    for (int i = 0; ok && i < sk_X509_REVOKED_num(entries); ++i) {
      const X509_REVOKED* const entry = sk_X509_REVOKED_value(entries, i);
      ok = AddEntry(list, X509_REVOKED_get0_serialNumber(entry),
                    X509_REVOKED_get0_revocationDate(entry));
    }
  }
  for (const X509* const certificate : certificates) {
    ok = ok && AddEntry(list, X509_get0_serialNumber(certificate), now.get());
  }
  if (ok && X509_CRL_sort(list) == 1 && X509_CRL_sign(list, issuer.key.get(), EVP_sha256()) > 0) {
    return made;
  }
  return Failure("make a list of revoked certificates");
}

absl::StatusOr<std::string> ToPem(const Key& key) {
  return WriteToText([&](BIO* sink) {
    return PEM_write_bio_PrivateKey(sink, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

absl::StatusOr<std::string> ToPem(const Request& request) {
  return WriteToText([&](BIO* sink) { return PEM_write_bio_X509_REQ(sink, request.get()); });
}

absl::StatusOr<std::string> ToPem(const Certificate& certificate) {
  return WriteToText([&](BIO* sink) { return PEM_write_bio_X509(sink, certificate.get()); });
}

absl::StatusOr<std::string> ToPem(const RevocationList& list) {
  return WriteToText([&](BIO* sink) { return PEM_write_bio_X509_CRL(sink, list.get()); });
}

absl::StatusOr<std::string> Fingerprint(const EVP_PKEY* key) {
  MUSTER_ASSIGN_OR_RETURN(const std::string der,
                          WriteToText([&](BIO* sink) { return i2d_PUBKEY_bio(sink, key); }));
  return Sha256Hex(der);
}

}  // namespace muster::internal::x509
