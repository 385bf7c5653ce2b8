// Certificates, and what sites and coordinators make of them.

#include "muster/sites/link/identity.h"

#include <filesystem>

#include "muster/base/support/files/file_system.h"
#include "muster/sites/certificates.h"
#include "muster/sites/site/coordinator_connection.h"
#include "tests/sites/federation.h"
#include "tests/support/eventually.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

class TestAuthority {
 public:
  TestAuthority() { Must(MakeAuthority(path())); }

  std::string path() const { return folder_ / "authority"; }
  std::string File(const std::string& name) const { return folder_ / name; }

  CertificateFile Request(const std::string& name) const {
    return Must(RequestCertificate(name, folder_.path()));
  }

  TlsOptions Certify(const std::string& name, const SigningOptions& options = {}) const {
    const CertificateFile made = Must(SignCertificate(path(), Request(name).path, options));
    return {made.path, File(name + ".key"), path() + "/ca.crt"};
  }

  TlsOptions ForCoordinator() const {
    return Certify("hub", {.hosts = {"localhost", "127.0.0.1"}});
  }

 private:
  ScratchFolder folder_;
};

Site& Join(Federation& federation, const std::string& name, const std::optional<TlsOptions>& tls) {
  SiteOptions options = federation.Options(name, 1);
  options.tls = tls;
  return federation.sites.Start(options);
}

bool ComesToJoin(const Site& site) {
  return Eventually([&] { return site.state().ok(); });
}

void CheckComesToSay(const Site& site, const std::string& text) {
  const bool said =
      Eventually([&] { return site.state().ToString().find(text) != std::string::npos; });
  INFO(site.state());
  CHECK(said);
}

TEST_CASE("keys are private, are never replaced, and last through a renewal") {
  const TestAuthority authority;
  const CertificateFile request = authority.Request("west");
  for (const std::string& key : {authority.path() + "/ca.key", authority.File("west.key")}) {
    CHECK(fs::status(key).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  }
  CHECK_THAT(Must(internal::ReadWholeFile(request.path)), !Catch::Contains("PRIVATE"));
  CHECK_ERROR(MakeAuthority(authority.path()), kAlreadyExists);

  const CertificateFile first = Must(SignCertificate(authority.path(), request.path));
  CHECK(first.name == "west");
  CHECK(first.fingerprint == request.fingerprint);
  CHECK(absl::AbsDuration(first.expiry - absl::Now() - absl::Hours(365 * 24)) < absl::Hours(1));
  CHECK(Must(SignCertificate(authority.path(), authority.Request("west").path)).fingerprint ==
        request.fingerprint);
  CHECK(Must(RevokeCertificates(authority.path(), "west")) == 2);
  CHECK(Must(RevokeCertificates(authority.path(), "west")) == 0);
}

TEST_CASE("an authority signs no request that it should not") {
  const TestAuthority authority;
  const auto sign = [&](const std::string& file, const SigningOptions& options = {}) {
    return SignCertificate(authority.path(), authority.File(file), options);
  };
  authority.Certify("west");
  fs::copy_file(authority.File("west.csr"), authority.File("east.csr"));
  CHECK_ERROR(sign("east.csr"), kInvalidArgument, "asks for the name 'west'");
  CHECK_ERROR(sign("west.key"), kInvalidArgument, "is no request");
  CHECK_ERROR(sign("west.csr", {.hosts = {"a,DNS:b"}}), kInvalidArgument, "neither a host name");
  CHECK_ERROR(SignCertificate(authority.File("none"), authority.File("west.csr")), kNotFound);
  CHECK_ERROR(RequestCertificate("../west", authority.path()), kInvalidArgument, "letters");
  CHECK_ERROR(RevokeCertificates(authority.path(), "east"), kNotFound, "'east'");

  fs::rename(authority.File("west.key"), authority.File("north.key"));
  authority.Request("north");
  CHECK_ERROR(sign("north.csr"), kFailedPrecondition, "key is that of 'west'");
  fs::copy_file(authority.File("west.csr"), authority.File("west.old"));
  authority.Request("west");
  CHECK_ERROR(sign("west.csr"), kFailedPrecondition, "valid certificate for another key");
  Must(RevokeCertificates(authority.path(), "west"));
  CHECK_ERROR(sign("west.old"), kFailedPrecondition, "has been revoked");
  Must(sign("west.csr"));
}

TEST_CASE("beyond loopback, both ends need mutual TLS") {
  // It only looks at the address, which is one that is reserved for documentation.
  const internal::Address far{"192.0.2.1", 7000};
  CHECK_ERROR(internal::LoadMutualTls(std::nullopt, far), kInvalidArgument, "needs mutual TLS");
  TlsOptions partial = TestAuthority().ForCoordinator();
  partial.ca_file = "";
  CHECK_ERROR(Coordinator::Start({.tls = partial, .sites = 1}), kInvalidArgument, "all of");
}

TEST_CASE("a site's name is its certificate's") {
  const TestAuthority authority;
  Federation federation({.tls = authority.ForCoordinator(), .sites = 1});
  SiteOptions options = federation.Options("east", 1);
  options.tls = authority.Certify("west");
  CHECK_ERROR(Site::Start(options), kInvalidArgument, "its certificate is for 'west'");
  options.name = "";
  CHECK(federation.sites.Start(options).name() == "west");
  CHECK(Must(federation.coordinator->WaitForSites(Patiently())).at(0).name == "west");
}

TEST_CASE("the coordinator checks the name too") {
  const TestAuthority authority;
  const TlsOptions tls = authority.ForCoordinator();
  Federation federation({.tls = tls, .sites = 1});
  const std::string address = federation.coordinator->address();
  federation.coordinator = nullptr;
  SiteOptions options = federation.sites.Options(address, "west", 1);
  options.tls = authority.Certify("west");
  const Site& site = federation.sites.Start(options);
  const TlsOptions other = authority.Certify("east");
  fs::rename(other.certificate_file, options.tls->certificate_file);
  fs::rename(other.key_file, options.tls->key_file);
  CheckComesToSay(site, "onnect");
  federation.Listen({.address = address, .tls = tls, .sites = 1});
  CheckComesToSay(site, "calls itself west, but its certificate is for 'east'");
}

TEST_CASE("one certificate cannot hold many streams open without joining") {
  const TestAuthority authority;
  const Federation federation({.tls = authority.ForCoordinator(), .sites = 1});
  internal::ConnectOptions dial{.connect_timeout = absl::Minutes(1), .keepalive = absl::Minutes(1)};
  dial.address = Must(internal::Address::Parse(federation.coordinator->address()));
  dial.tls = Must(internal::LoadMutualTls(authority.Certify("west"), dial.address));

  using internal::CoordinatorConnection;
  std::vector<std::shared_ptr<CoordinatorConnection>> streams;
  for (int i = 0; i < 3; ++i) {
    const auto stream = Must(CoordinatorConnection::Dial(dial, {"west"}, 1 << 20, {}));
    REQUIRE(Eventually([&] {
      return stream->outcome() || stream->stage() == CoordinatorConnection::Stage::kWelcomed;
    }));
    streams.push_back(stream);
  }
  CHECK_FALSE(streams[1]->outcome());
  REQUIRE(streams[2]->outcome());
  CHECK_ERROR(streams[2]->outcome()->status, kResourceExhausted, "too many connections");
}

TEST_CASE("a site without a certificate of the authority cannot join, and is told why") {
  const TestAuthority authority;
  const TestAuthority foreign;
  Federation federation({.tls = authority.ForCoordinator(), .sites = 1});
  CheckComesToSay(Join(federation, "plain", std::nullopt), "this site speaks plaintext");
  TlsOptions tls = foreign.Certify("west");
  CheckComesToSay(Join(federation, "west", tls), "not signed by a trusted CA");
  tls.ca_file = authority.path() + "/ca.crt";
  CheckComesToSay(Join(federation, "west", tls), "refused this site's TLS certificate");
  CheckComesToSay(Join(federation, "hub", authority.ForCoordinator()), "refused this site's");
  CHECK(federation.coordinator->sites().empty());
}

TEST_CASE("a site cannot pose as the coordinator, even under the host's name") {
  const TestAuthority authority;
  Federation federation({.tls = authority.Certify("localhost"), .sites = 1});
  TlsOptions tls = authority.Certify("west");
  tls.server_name = "localhost";
  CheckComesToSay(Join(federation, "west", tls), "certificate purpose");
}

TEST_CASE("a revoked site is dropped, and comes back with a new key, with no restart") {
  const TestAuthority authority;
  Federation federation({.tls = authority.ForCoordinator(), .sites = 2});
  const Site& west = Join(federation, "west", authority.Certify("west"));
  const Site& east = Join(federation, "east", authority.Certify("east"));
  REQUIRE((ComesToJoin(west) && ComesToJoin(east)));

  Must(RevokeCertificates(authority.path(), "west"));
  CheckComesToSay(west, "the certificate of 'west' has been revoked");
  CHECK(east.state().ok());
  fs::remove(authority.File("west.key"));
  authority.Certify("west");
  CHECK(ComesToJoin(west));
}

TEST_CASE("a site leaves a coordinator that has been revoked") {
  const TestAuthority authority;
  Federation federation({.tls = authority.ForCoordinator(), .sites = 1});
  const Site& west = Join(federation, "west", authority.Certify("west"));
  REQUIRE(ComesToJoin(west));
  Must(RevokeCertificates(authority.path(), "hub"));
  CheckComesToSay(west, "the certificate of 'hub' has been revoked");
  fs::remove(authority.File("hub.key"));
  authority.ForCoordinator();
  CHECK(ComesToJoin(west));
}

TEST_CASE("a certificate stops being good when it expires, or if the revocations are damaged") {
  const TestAuthority authority;
  const TlsOptions tls = authority.Certify("west");
  const auto material = Must(internal::LoadMutualTls(tls, {"localhost", 1}));
  internal::CertificateWatch watch(*material);
  auto certificate = Must(internal::VerifiedCertificate::Parse(material->certificate));
  Must(watch.Check(certificate));

  auto expired = certificate;
  expired.expiry = absl::Now();
  CHECK_ERROR(watch.Check(expired), kUnauthenticated, "has expired");
  Must(internal::WriteWholeFile(tls.ca_file, {material->authorities, "-----BEGIN X509 CRL-----\n"},
                                internal::Durability::kCached));
  CHECK_ERROR(watch.Check(certificate), kUnauthenticated, "damaged");
}

}  // namespace
}  // namespace muster::testing
