// Secure sums as a user meets them.
#include "muster/builder/builder.h"
#include "muster/sites/certificates.h"
#include "muster/sites/secure/pinned_peers.h"
#include "muster/sites/secure/unmasked_sums.h"
#include "tests/sites/federation.h"
#include "tests/support/files.h"

namespace muster::testing {
namespace {

void Join(Federation& federation, const std::vector<Value>& data) {
  for (size_t i = 0; i < data.size(); ++i) federation.Join(Concat("site", i), data[i]);
}

bool HasUnmasked(const Federation& federation) {
  return std::filesystem::exists(federation.sites.folder() / "site0/unmasked-sums.txt");
}

TEST_CASE("Sums and means are secure on loopback, with no certificate") {
  Federation federation({.sites = 3, .secure = true});
  Join(federation, {1.0, 2.0, 9.0});
  const Computation statistics = Must(Build("{float64}@CLIENTS", [](const Expr& x) {
    const Expr huge = FederatedMap(x, [](const Expr& own) { return own * 0x1p900; });
    return Tuple({FederatedSum(x), FederatedMean(x), FederatedWeightedMean(x, huge)});
  }));
  CHECK(Must(federation.Invoke(statistics)) ==
        Value::Tuple({Value::AtServer(12.0), Value::AtServer(4.0), Value::AtServer(86.0 / 12)}));
  CHECK(federation.passes.size() == 1);
  CHECK(HasUnmasked(federation));
}

TEST_CASE("What is no sum is refused before it runs") {
  Federation federation({.sites = 3, .secure = true});
  Join(federation, {1, 2, 3});
  const Body in_order = [](const Expr& x) {
    const Body append = [](const Expr& a, const Expr& b) { return a * 10 + b; };
    return FederatedAggregate(x, 0, append, append, [](const Expr& all) { return all; });
  };
  for (const Body& body : {Body(FederatedMax), in_order}) {
    CHECK_ERROR(federation.Invoke(Must(Build("{int32}@CLIENTS", body))), kInvalidArgument,
                "no sum");
  }
  const Body members = [](const Expr& x) {
    return FederatedMap(x, [](const Expr& y) { return y + 1; });
  };
  CHECK_ERROR(federation.Invoke(Must(Build("{int32}@CLIENTS", members))), kPermissionDenied);
  CHECK_FALSE(HasUnmasked(federation));
}

TEST_CASE("TFF's secure sums use the protocol on sites without being asked to") {
  Federation federation({.sites = 3});
  Join(federation, {Tensor::Vector({1, 200}), Tensor::Vector({2, 201}), Tensor::Vector({3, 255})});
  const Computation sums = Must(Build("{int32[2]}@CLIENTS", [](const Expr& x) {
    return Tuple({FederatedSecureSum(x, 255), FederatedMax(x), FederatedSecureSumBitwidth(x, 8),
                  FederatedSecureModularSum(x, 7)});
  }));
  const auto pair = [](int a, int b) { return Value::AtServer(Tensor::Vector({a, b})); };
  CHECK(Must(federation.Invoke(sums)) ==
        Value::Tuple({pair(6, 656), pair(3, 255), pair(6, 656), pair(6, 656 % 7)}));
  CHECK(HasUnmasked(federation));
}

TEST_CASE("Two sites are too few for a secure sum") {
  CHECK_ERROR(Coordinator::Start({.sites = 2, .secure = true}), kInvalidArgument, "3 sites");
  Federation federation({.sites = 2});
  Join(federation, {1, 2});
  const Body sum = [](const Expr& x) { return FederatedSecureSum(x, 9); };
  CHECK_ERROR(federation.Invoke(Must(Build("{int32}@CLIENTS", sum))), kFailedPrecondition,
              "needs 3 sites");
}

TEST_CASE("Only the certificates of sites can be pinned") {
  const ScratchFolder folder;
  const std::string authority = ReadBytes(Must(MakeAuthority(folder / "ca")).path);
  const auto certify = [&](const std::string& name, const SigningOptions& options) {
    const std::string request = Must(RequestCertificate(name, folder.path())).path;
    return ReadBytes(Must(SignCertificate(folder / "ca", request, options)).path);
  };
  const std::string west = certify("west", {});
  const auto check = [&](const std::string& text) {
    return internal::CheckPeersFile(WriteBytes(folder / "peers.pem", text));
  };
  Must(check("The west:\n" + west + certify("east", {})));
  CHECK_ERROR(check(west + authority), kInvalidArgument, "peers.pem", "an authority's");
  CHECK_ERROR(check(west + certify("hub", {.hosts = {"localhost"}})), kInvalidArgument, "'hub'");
  CHECK_ERROR(check(west.substr(0, 200) + west), kInvalidArgument, "damaged");
  CHECK_ERROR(check(""), kInvalidArgument, "no PEM certificate");
}

TEST_CASE("The record of unmasked sums opens in its first format, and forgets nothing") {
  const ScratchFolder folder;
  const std::string path = folder / "unmasked-sums.txt";
  const std::string sample = ReadBytes("tests/sites/secure/format-1/unmasked-sums.txt");
  const std::string known = "0f1e2d3c4b5a69788796a5b4c3d2e1f0";
  const internal::UnmaskedSums record(folder.path());

  WriteBytes(path, sample);
  Must(record.Add(known, {"east", "north", "west"}));
  CHECK_ERROR(record.Add(known, {"east", "north"}), kPermissionDenied, "'east north west'", known);
  Must(record.Add("new", {"a", "b", "c"}));
  CHECK(ReadBytes(path) == sample + "new a b c\n");

  WriteBytes(path, sample + std::string(internal::kMostUnmaskedSumsBytes, '\n'));
  CHECK_ERROR(record.Add("new", {"a", "b", "c"}), kResourceExhausted, "is full");
  Must(record.Check(known, {"east", "north", "west"}));

  for (const char* const unknown : {"", "muster unmasked sums 2\n"}) {
    WriteBytes(path, unknown);
    CHECK_ERROR(record.Add("new", {"a", "b", "c"}), kDataLoss, "unmasked-sums.txt");
    CHECK(ReadBytes(path) == unknown);
  }
}

}  // namespace
}  // namespace muster::testing
