#include "muster/sites/secure/pinned_peers.h"

#include <openssl/err.h>
#include <openssl/evp.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <openssl/x509v3.h>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/rpc/support/x509.h"
#include "muster/sites/link/identity.h"

namespace muster::internal {
namespace {

using DigestContext = x509::Owned<EVP_MD_CTX, EVP_MD_CTX_free>;
using Pins = std::map<std::string, std::vector<x509::Certificate>>;

// Keeps these signatures apart from those that the same key makes for TLS.
std::string Labelled(std::string_view statement) {
  return Concat("muster secure aggregation 1:", statement);
}

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// With no digest named, OpenSSL takes the one that suits the key: SHA-256, or none for Ed25519.
class PinnedPeers final : public Peers {
 public:
  PinnedPeers(std::string own_name, x509::Key key, Pins pins)
      : Peers(std::move(own_name)), key_(std::move(key)), pins_(std::move(pins)) {}

  int count() const override { return pins_.size(); }
  bool Accepts(const std::string& name) const override { return pins_.contains(name); }

  absl::StatusOr<std::string> Sign(std::string_view statement) const override {
    const std::string message = Labelled(statement);
    const DigestContext context(EVP_MD_CTX_new());
    std::vector<unsigned char> signature(EVP_PKEY_get_size(key_.get()));
    size_t size = signature.size();
    if (context && EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()) == 1 &&
        EVP_DigestSign(context.get(), signature.data(), &size, Bytes(message), message.size()) ==
            1) {
      return std::string(signature.begin(), signature.begin() + size);
    }
    ERR_clear_error();
    return FailedPrecondition("OpenSSL could not sign with the site's private key");
  }

  bool Verify(const std::string& name, std::string_view statement,
              std::string_view signature) const override {
    const std::string message = Labelled(statement);
    const auto has_signed = [&](const x509::Certificate& certificate) {
      const DigestContext context(EVP_MD_CTX_new());
      EVP_PKEY* const key = X509_get0_pubkey(certificate.get());
      const bool valid = context && key != nullptr &&
                         EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key) == 1 &&
                         EVP_DigestVerify(context.get(), Bytes(signature), signature.size(),
                                          Bytes(message), message.size()) == 1;
      ERR_clear_error();
      return valid;
    };
    return Accepts(name) && std::ranges::any_of(pins_.at(name), has_signed);
  }

 private:
  const x509::Key key_;
  const Pins pins_;
};

// `cat *.crt` would also pin the authority and the coordinator, who could then pose as a site.
bool IsForASite(X509* certificate) {
  const bool fits = X509_check_ca(certificate) == 0 &&
                    X509_check_purpose(certificate, X509_PURPOSE_SSL_CLIENT, 0) == 1;
  ERR_clear_error();
  return fits;
}

absl::StatusOr<Pins> ReadPins(const std::string& path) {
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  const absl::StatusOr<std::string> text = ReadWholeFile(path);
  if (!text.ok()) return InvalidArgument(text.status().message());
  Pins pins;
  for (size_t first = text->find(kBegin); first != std::string::npos;) {
    const size_t next = text->find(kBegin, first + 1);
    x509::Certificate certificate = x509::ParseCertificate(text->substr(first, next - first));
    if (!certificate) return InvalidArgument(Quote(path), " has a damaged certificate");
    const std::string name = x509::CommonName(X509_get_subject_name(certificate.get()));
    if (!CheckSiteName(name).ok() || !IsForASite(certificate.get())) {
      return InvalidArgument(Quote(path), " may have only sites' certificates, but that of ",
                             Quote(name), " is an authority's or a coordinator's");
    }
    pins[name].push_back(std::move(certificate));
    first = next;
  }
  if (pins.empty()) return InvalidArgument(Quote(path), " has no PEM certificate of a peer");
  return pins;
}

}  // namespace

absl::Status CheckPeersFile(const std::string& path) { return ReadPins(path).status(); }

absl::StatusOr<std::unique_ptr<const Peers>> ReadPinnedPeers(const std::string& path,
                                                             const std::string& own_name,
                                                             const TlsMaterial& tls) {
  MUSTER_ASSIGN_OR_RETURN(Pins pins, ReadPins(path));
  x509::Key key = x509::ParseKey(tls.key);
  if (!key || !pins[own_name].emplace_back(x509::ParseCertificate(tls.certificate))) {
    return InvalidArgument("the site's own key or certificate cannot be read");
  }
  return std::make_unique<const PinnedPeers>(own_name, std::move(key), std::move(pins));
}

}  // namespace muster::internal
