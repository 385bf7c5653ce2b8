#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "muster/values/value.h"
#include "tests/support/stops.h"

namespace muster {
namespace {

TEST_CASE("An accessor of the wrong kind stops the program with a message") {
  const Value pair = Value::Tuple({1, 2});
  const Value placed = Value::AtServer(pair);
  const Tensor numbers = Tensor::Vector({1, 2});
  const Type scalar = Type::Tensor(DType::kInt32);
  const std::vector<std::pair<std::function<void()>, std::string>> mistakes = {
      {[&] { placed.tensor(); }, "a federated value was read as a tensor"},
      {[&] { placed[1]; }, "a federated value was read as a tuple"},
      {[&] { placed.Find("a"); }, "a federated value was read as a tuple"},
      {[&] { pair.sequence(); }, "a tuple was read as a sequence"},
      {[&] { pair.computation(); }, "a tuple was read as a computation"},
      {[&] { pair.member(); }, "a tuple was read as a federated value"},
      {[&] { pair.placement(); }, "a tuple was read as a federated value"},
      {[&] { pair[2]; }, "a tuple of 2 has no element 2"},
      {[&] { Value(pair).TakeTensor(); }, "a tuple was read as a tensor"},
      {[] { Value(1).TakeParts(); }, "a tensor was read as a tuple"},
      {[] { Value::AtClients({}).member(); }, "a value at no clients has no member"},
      {[] { Value::Tuple({1, 2}, {"a", "b", "c"}); }, "a tuple of 2 was given more names"},
      {[&] { numbers.scalar<float>(); }, "a tensor of int32[2] was read as float32"},
      {[&] { numbers.Row(2); }, "a tensor of int32[2] has no row 2"},
      {[&] { numbers.Rows(1, 2); }, "a tensor of int32[2] has no 2 rows from row 1"},
      {[&] { scalar.member(); }, "the type int32 has no member()"},
      {[&] { Type::Tuple({scalar}, {"a", "b"}); }, "a tuple type of 1 was given more names"},
  };
  for (const auto& [mistake, message] : mistakes) {
    CHECK_THAT(testing::LastWords(mistake), Catch::Contains(message));
  }
}

TEST_CASE("The digests that key shared caches are SHA-256 throughout") {
  // The first half of the digest of "abc" in FIPS 180-2.
  CHECK(Digest::Of("abc").ToString() == "ba7816bf8f01cfea414140de5dae2223");

  const Tensor constant = Tensor::Vector<int32_t>(std::vector<int32_t>(100, 7));
  Digester expected;
  expected.AddNumber(static_cast<uint64_t>(DType::kInt32)).AddNumber(1).AddNumber(100);
  expected.AddNumber(constant.byte_size());
  expected.AddDigest(
      Digest::Of({reinterpret_cast<const char*>(constant.bytes()), constant.byte_size()}));
  CHECK(constant.ComputeDigest(HashFunction::kSha256) == expected.Finish());
}

}  // namespace
}  // namespace muster
