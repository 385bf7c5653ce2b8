#include "muster/rpc/support/tls_support.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/rpc/support/x509.h"

namespace muster::internal {
namespace {

// OpenSSL would otherwise free its state at exit, under a connection that is still being made or
// diagnosed in the background. This counts only before its first use.
[[maybe_unused]] const int kKeepsOpenSslAtExit =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

constexpr absl::Duration kProbeTimeout = absl::Milliseconds(400);

using x509::Certificate;
using x509::Key;
using x509::ParseCertificates;
using x509::ParseKey;
using TlsContext = x509::Owned<SSL_CTX, SSL_CTX_free>;
using TlsConnection = x509::Owned<SSL, SSL_free>;

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  constexpr std::streamsize kMostBytes = 1 << 20;
  if (path.empty()) return "";
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    return InvalidArgument("cannot read ", Quote(path), ": ",
                           std::generic_category().message(errno));
  }
  std::string text(kMostBytes, '\0');
  text.resize(file.read(text.data(), kMostBytes).gcount());
  text.shrink_to_fit();
  return text;
}

// Empty if one of the files is missing or is a pipe, and so cannot be read again.
std::string VersionOf(const TlsFiles& files) {
  std::string version;
  for (const std::string* path : {&files.certificate_file, &files.key_file, &files.ca_file}) {
    if (path->empty()) continue;
    struct stat file{};
    if (stat(path->c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return "";
    version += Concat(file.st_ino, " ", file.st_size, " ", file.st_ctim.tv_sec, " ",
                      file.st_ctim.tv_nsec, ";");
  }
  return version;
}

absl::Status CheckIdentity(const TlsFiles& options, const TlsMaterial& tls) {
  const std::string name = Quote(options.certificate_file);
  const std::vector<Certificate> chain = ParseCertificates(tls.certificate);
  if (chain.empty()) return InvalidArgument(name, " holds no PEM certificate");
  if (X509_cmp_current_time(X509_get0_notAfter(chain[0].get())) < 0) {
    return InvalidArgument("the certificate in ", name, " has expired");
  }
  const Key key = ParseKey(tls.key);
  if (!key) return InvalidArgument(Quote(options.key_file), " holds no unencrypted PEM key");
  const bool matches = X509_check_private_key(chain[0].get(), key.get()) == 1;
  ERR_clear_error();
  if (matches) return absl::OkStatus();
  return InvalidArgument(Quote(options.key_file), " is not the key of the certificate in ", name);
}

TlsContext MakeContext(const std::optional<TlsMaterial>& tls) {
  TlsContext context(SSL_CTX_new(TLS_client_method()));
  if (!context || !tls) return context;
  if (tls->authorities.empty()) SSL_CTX_set_default_verify_paths(context.get());
  for (const Certificate& authority : ParseCertificates(tls->authorities)) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), authority.get());
  }
  const std::vector<Certificate> chain = ParseCertificates(tls->certificate);
  if (chain.empty()) return context;
  SSL_CTX_use_certificate(context.get(), chain[0].get());
  SSL_CTX_use_PrivateKey(context.get(), ParseKey(tls->key).get());
  for (size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context.get(), chain[i].get());
  return context;
}

// A TLS client that moves its own bytes, because OpenSSL's socket writes can raise SIGPIPE.
class Probe {
 public:
  Probe(Socket socket, SSL_CTX* context, const std::string& server_name)
      : socket_(std::move(socket)), connection_(SSL_new(context)) {
    constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
    SSL_set_bio(tls(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(tls(), kHttp2.data(), kHttp2.size());
    SSL_set1_host(tls(), server_name.c_str());
  }

  SSL* tls() const { return connection_.get(); }
  bool timed_out() const { return timed_out_; }

  bool Handshake() {
    return Drive([&] { return SSL_connect(tls()); });
  }

  // A gRPC server that accepts the connection speaks first.
  bool IsGreeted() {
    char byte = 0;
    return Drive([&] { return SSL_read(tls(), &byte, 1); });
  }

 private:
  template <typename Step>
  bool Drive(Step step) {
    constexpr int kMostReads = 32;
    std::array<char, 16 << 10> buffer;
    for (int reads = 0; reads < kMostReads; ++reads) {
      const int result = step();
      const bool wants_more = SSL_get_error(tls(), result) == SSL_ERROR_WANT_READ;
      ERR_clear_error();
      for (int n = 0; (n = BIO_read(SSL_get_wbio(tls()), buffer.data(), buffer.size())) > 0;) {
        send(socket_.descriptor(), buffer.data(), n, MSG_NOSIGNAL);
      }
      if (!wants_more) return result > 0;
      const ssize_t received = recv(socket_.descriptor(), buffer.data(), buffer.size(), 0);
      timed_out_ = received < 0 && errno == EAGAIN;
      if (received <= 0) break;
      BIO_write(SSL_get_rbio(tls()), buffer.data(), static_cast<int>(received));
    }
    return false;
  }

  Socket socket_;
  TlsConnection connection_;
  bool timed_out_ = false;
};

}  // namespace

absl::StatusOr<TlsMaterial> LoadTls(const TlsFiles& options) {
  if (options.certificate_file.empty() != options.key_file.empty()) {
    return InvalidArgument("TLS needs a certificate and its key together");
  }
  TlsMaterial tls{
      .server_name = options.server_name, .files = options, .files_version = VersionOf(options)};
  MUSTER_ASSIGN_OR_RETURN(tls.certificate, ReadPem(options.certificate_file));
  MUSTER_ASSIGN_OR_RETURN(tls.key, ReadPem(options.key_file));
  MUSTER_ASSIGN_OR_RETURN(tls.authorities, ReadPem(options.ca_file));
  if (!options.certificate_file.empty()) MUSTER_RETURN_IF_ERROR(CheckIdentity(options, tls));
  if (!options.ca_file.empty() && ParseCertificates(tls.authorities).empty()) {
    return InvalidArgument(Quote(options.ca_file), " holds no PEM certificate");
  }
  return tls;
}

bool RenewTls(TlsMaterial& tls) {
  std::string version = VersionOf(tls.files);
  if (version.empty() || version == tls.files_version) return false;
  tls.files_version = std::move(version);
  absl::StatusOr<TlsMaterial> renewed = LoadTls(tls.files);
  if (!renewed.ok()) {
    LogWarning("keeping the TLS files that were read before: ", renewed.status().message());
    return false;
  }
  renewed->server_name = std::move(tls.server_name);
  tls = *std::move(renewed);
  return true;
}

std::optional<std::string> DiagnoseTls(const Address& address,
                                       const std::optional<TlsMaterial>& tls,
                                       std::string_view role) {
  absl::StatusOr<Socket> socket = Socket::Connect(address, kProbeTimeout);
  const TlsContext context = MakeContext(tls);
  if (!socket.ok() || !context) return std::nullopt;
  Probe probe(*std::move(socket), context.get(), tls ? tls->server_name : "");
  const bool shook = probe.Handshake();
  const bool speaks_tls = SSL_get0_peer_certificate(probe.tls()) != nullptr;
  if (!tls) {
    if (speaks_tls) return Concat("it expects TLS, and this ", role, " speaks plaintext");
    return std::nullopt;
  }
  if (probe.timed_out()) return std::nullopt;
  if (!speaks_tls) return "it did not answer in TLS; it may speak plaintext";
  if (const auto verdict = SSL_get_verify_result(probe.tls()); verdict != X509_V_OK) {
    const bool unknown_authority = verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
                                   verdict == X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE ||
                                   verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
                                   verdict == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT;
    return Concat("its TLS certificate ",
                  unknown_authority ? "is not signed by a trusted CA" : "is not valid", ": ",
                  X509_verify_cert_error_string(verdict));
  }
  if ((shook && probe.IsGreeted()) || probe.timed_out()) return std::nullopt;
  if (tls->certificate.empty()) return "it requires a TLS client certificate";
  return Concat("it refused this ", role,
                "'s TLS certificate, which has expired or is from another CA");
}

}  // namespace muster::internal
