#include "muster/sites/certificates.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/digest.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/sites/authority/documents.h"
#include "muster/sites/link/identity.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
namespace x509 = internal::x509;

constexpr absl::Duration kAuthorityLifetime = absl::Hours(3653 * 24);
constexpr int kLeastSecurityBits = 112;  // As RSA with 2,048 bits has.

absl::Status WritePublicFile(const fs::path& path, std::string_view text) {
  return internal::WriteWholeFile(path, {text}, internal::Durability::kOnDisk);
}

// Nobody else can read the file at any moment, and it is never written over.
absl::StatusOr<x509::Key> MakeKeyFile(const fs::path& path) {
  MUSTER_ASSIGN_OR_RETURN(x509::Key key, x509::MakeKey());
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, x509::ToPem(key));
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return internal::FileFailure("create", path, errno);
  errno = ENOSPC;  // A short write sets none.
  const bool written = write(file, pem.data(), pem.size()) == std::ssize(pem) && fsync(file) == 0;
  const int error = errno;
  close(file);
  if (written) return key;
  unlink(path.c_str());
  return internal::FileFailure("write", path, error);
}

absl::StatusOr<x509::Key> ReadKeyFile(const fs::path& path) {
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, internal::ReadWholeFile(path));
  x509::Key key = x509::ParseKey(pem);
  if (key) return key;
  return InvalidArgument(Quote(path.string()), " holds no unencrypted PEM key");
}

absl::StatusOr<x509::Key> ReadOrMakeKeyFile(const fs::path& path) {
  return fs::exists(path) ? ReadKeyFile(path) : MakeKeyFile(path);
}

bool HasKey(const x509::Certificate& certificate, const EVP_PKEY* key) {
  const bool same = EVP_PKEY_eq(X509_get0_pubkey(certificate.get()), key) == 1;
  ERR_clear_error();
  return same;
}

std::string NameIn(const x509::Certificate& certificate) {
  return x509::CommonName(X509_get_subject_name(certificate.get()));
}

// An authority's folder, which nobody else changes while this exists.
struct Authority {
  static absl::StatusOr<Authority> Open(const fs::path& folder);

  bool HasRevoked(const x509::Certificate& certificate) const {
    return x509::IsListed(certificate.get(), revoked);
  }

  internal::FolderLock lock;
  x509::Issuer issuer;
  std::vector<x509::RevocationList> revoked;
  std::vector<x509::Certificate> issued;
};

absl::StatusOr<Authority> Authority::Open(const fs::path& folder) {
  const fs::path public_file = folder / "ca.crt";
  if (!fs::exists(public_file) || !fs::exists(folder / "ca.key")) {
    return NotFound(Quote(folder.string()), " has no authority, which is ca.key and ca.crt");
  }
  MUSTER_ASSIGN_OR_RETURN(internal::FolderLock lock,
                          internal::LockFolder(folder, "another command is using the authority"));
  Authority authority{std::move(lock)};
  MUSTER_ASSIGN_OR_RETURN(authority.issuer.key, ReadKeyFile(folder / "ca.key"));
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, internal::ReadWholeFile(public_file));
  authority.issuer.certificate = x509::ParseCertificate(pem);
  if (!authority.issuer.certificate ||
      !HasKey(authority.issuer.certificate, authority.issuer.key.get())) {
    return InvalidArgument(Quote(public_file.string()), " is not the certificate of ca.key");
  }
  MUSTER_ASSIGN_OR_RETURN(authority.revoked, x509::ParseRevocationLists(pem));

  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder / "issued"));
  MUSTER_ASSIGN_OR_RETURN(const auto copies, internal::ListFolder(folder / "issued"));
  for (const fs::path& path : copies) {
    if (path.extension() != ".crt") continue;
    MUSTER_ASSIGN_OR_RETURN(const std::string copy, internal::ReadWholeFile(path));
    authority.issued.push_back(x509::ParseCertificate(copy));
    if (!authority.issued.back()) return InvalidArgument(Quote(path.string()), " is damaged");
  }
  return authority;
}

// The request's key, once it is known that its sender has that key and asks for this name.
absl::StatusOr<x509::Key> ReadRequest(const fs::path& path, const std::string& name) {
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, internal::ReadWholeFile(path));
  const std::string file = Quote(path.string());
  const x509::Request request = x509::ParseRequest(pem);
  x509::Key key(request ? X509_REQ_get_pubkey(request.get()) : nullptr);
  const bool is_signed = key && X509_REQ_verify(request.get(), key.get()) == 1;
  ERR_clear_error();
  if (!is_signed) return InvalidArgument(file, " is no request for a certificate, or is damaged");
  if (EVP_PKEY_get_security_bits(key.get()) < kLeastSecurityBits) {
    return InvalidArgument("the key in ", file, " is too weak");
  }
  const std::string asked = x509::CommonName(X509_REQ_get_subject_name(request.get()));
  if (asked != name) {
    return InvalidArgument(file, " asks for the name ", Quote(asked), ", which is not its file's");
  }
  MUSTER_RETURN_IF_ERROR(internal::CheckSiteName(name));
  return key;
}

absl::Status CheckAgainstIssued(const Authority& authority, const std::string& name,
                                const EVP_PKEY* key) {
  for (const x509::Certificate& earlier : authority.issued) {
    const bool revoked = authority.HasRevoked(earlier);
    const bool same_key = HasKey(earlier, key);
    if (same_key && revoked) {
      return FailedPrecondition("the request's key has been revoked; its owner must delete ", name,
                                ".key, and make a new request");
    }
    // Revoking a name must leave its key with no valid certificate.
    if (same_key && NameIn(earlier) != name) {
      return FailedPrecondition("the request's key is that of ", Quote(NameIn(earlier)));
    }
    if (!same_key && !revoked && NameIn(earlier) == name &&
        x509::ExpiryOf(earlier.get()) > absl::Now()) {
      return FailedPrecondition(name, " has a valid certificate for another key; if that key is ",
                                "lost, revoke the name first");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CertificateFile> Describe(const fs::path& path,
                                         const x509::Certificate& certificate) {
  MUSTER_ASSIGN_OR_RETURN(std::string fingerprint,
                          x509::Fingerprint(X509_get0_pubkey(certificate.get())));
  return CertificateFile{path, NameIn(certificate), std::move(fingerprint),
                         x509::ExpiryOf(certificate.get())};
}

}  // namespace

absl::StatusOr<CertificateFile> MakeAuthority(const std::string& folder) try {
  const fs::path path = fs::path(folder) / "ca.crt";
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  if (fs::exists(path) || fs::exists(fs::path(folder) / "ca.key")) {
    return Error(absl::StatusCode::kAlreadyExists, Quote(folder), " has an authority already");
  }
  MUSTER_ASSIGN_OR_RETURN(const x509::Key key, MakeKeyFile(fs::path(folder) / "ca.key"));
  MUSTER_ASSIGN_OR_RETURN(
      const x509::Certificate certificate,
      x509::MakeAuthorityCertificate(key.get(), absl::Now() + kAuthorityLifetime));
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, x509::ToPem(certificate));
  MUSTER_RETURN_IF_ERROR(WritePublicFile(path, pem));
  return Describe(path, certificate);
} catch (...) {
  return StatusFromCurrentException();
}

absl::StatusOr<CertificateFile> RequestCertificate(const std::string& name,
                                                   const std::string& folder) try {
  MUSTER_RETURN_IF_ERROR(internal::CheckSiteName(name));
  if (name == "ca") return InvalidArgument("the name 'ca' is that of the authority's files");
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  MUSTER_ASSIGN_OR_RETURN(const x509::Key key,
                          ReadOrMakeKeyFile(fs::path(folder) / Concat(name, ".key")));
  MUSTER_ASSIGN_OR_RETURN(const x509::Request request, x509::MakeRequest(name, key.get()));
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, x509::ToPem(request));
  const fs::path path = (fs::path(folder) / Concat(name, ".csr")).lexically_normal();
  MUSTER_RETURN_IF_ERROR(WritePublicFile(path, pem));
  MUSTER_ASSIGN_OR_RETURN(std::string fingerprint, x509::Fingerprint(key.get()));
  return CertificateFile{path, name, std::move(fingerprint)};
} catch (...) {
  return StatusFromCurrentException();
}

absl::StatusOr<CertificateFile> SignCertificate(const std::string& authority,
                                                const std::string& request_path,
                                                const SigningOptions& options) try {
  if (options.lifetime <= absl::ZeroDuration()) {
    return InvalidArgument("a certificate's lifetime must be above zero");
  }
  const std::string name = fs::path(request_path).stem();
  if (name == "ca") return InvalidArgument("the name 'ca' is that of the authority's files");
  MUSTER_ASSIGN_OR_RETURN(const x509::Key key, ReadRequest(request_path, name));
  MUSTER_ASSIGN_OR_RETURN(const Authority opened, Authority::Open(authority));
  MUSTER_RETURN_IF_ERROR(CheckAgainstIssued(opened, name, key.get()));
  const absl::Time last = x509::ExpiryOf(opened.issuer.certificate.get());
  if (last <= absl::Now()) return FailedPrecondition("the authority's certificate has expired");

  MUSTER_ASSIGN_OR_RETURN(const x509::Certificate certificate,
                          x509::Issue(opened.issuer, name, key.get(), options.hosts,
                                      std::min(absl::Now() + options.lifetime, last)));
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, x509::ToPem(certificate));
  // The copy comes first, so that no certificate exists which could not be revoked.
  const std::string copy = Concat(name, "-", Digest::Of(pem), ".crt");
  MUSTER_RETURN_IF_ERROR(WritePublicFile(fs::path(authority) / "issued" / copy, pem));
  const fs::path path = fs::path(request_path).replace_extension(".crt");
  MUSTER_RETURN_IF_ERROR(WritePublicFile(path, pem));
  return Describe(path, certificate);
} catch (...) {
  return StatusFromCurrentException();
}

absl::StatusOr<int> RevokeCertificates(const std::string& authority, const std::string& name) try {
  MUSTER_ASSIGN_OR_RETURN(const Authority opened, Authority::Open(authority));
  if (std::ranges::count(opened.issued, name, NameIn) == 0) {
    return NotFound("the authority has signed no certificate for ", Quote(name));
  }
  std::vector<X509*> newly;
  for (const x509::Certificate& issued : opened.issued) {
    if (NameIn(issued) == name && !opened.HasRevoked(issued)) newly.push_back(issued.get());
  }
  MUSTER_ASSIGN_OR_RETURN(const x509::RevocationList list,
                          x509::Revoke(opened.issuer, opened.revoked, newly));
  MUSTER_ASSIGN_OR_RETURN(const std::string own, x509::ToPem(opened.issuer.certificate));
  MUSTER_ASSIGN_OR_RETURN(const std::string listed, x509::ToPem(list));
  MUSTER_RETURN_IF_ERROR(WritePublicFile(fs::path(authority) / "ca.crt", own + listed));
  return static_cast<int>(newly.size());
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster
