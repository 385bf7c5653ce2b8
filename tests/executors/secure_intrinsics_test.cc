#include <limits>
#include <string>
#include <vector>

#include "muster/executors/context.h"
#include "tests/executors/support/calls.h"

namespace muster::testing {
namespace {

template <typename T>
absl::StatusOr<Value> Total(const Body& sum, const std::vector<T>& inputs) {
  const Type type = Type::AtClients(Type::Tensor(kDTypeOf<T>));
  return Invoke(Must(Build(type, sum)), Value::AtClients({inputs.begin(), inputs.end()}));
}

TEST_CASE("A secure sum that does not fit its dtype is an error") {
  constexpr int kHalf = 1 << 30;
  const auto bounded = [](const Expr& x) { return FederatedSecureSum(x, kHalf); };
  CHECK(Must(Total<int>(bounded, {kHalf, kHalf - 1})) ==
        Value::AtServer(std::numeric_limits<int>::max()));
  CHECK_ERROR(Total<int>(bounded, {kHalf, kHalf}), kInvalidArgument, "does not fit in int32");
  // Five of them wrap around to a positive number.
  CHECK_ERROR(Total(bounded, std::vector(5, kHalf)), kInvalidArgument, "does not fit in int32");

  const auto wide = [](const Expr& x) { return FederatedSecureSumBitwidth(x, 62); };
  CHECK_ERROR(Total(wide, std::vector(200, (int64_t{1} << 62) - 1)), kInvalidArgument,
              "does not fit");

  // Only the result must fit, and not the sums on the way to it.
  const Computation modular(Computation::Intrinsic{"federated_secure_modular_sum"},
                            Must(Type::Parse("(<{int32}@CLIENTS,int64> -> int32@SERVER)")));
  const auto total = [&](int a, int b) {
    return Invoke(modular, Value::Tuple({Value::AtClients({a, b}), int64_t{1} << 40}));
  };
  CHECK(Must(total(-1, 6)) == Value::AtServer(5));
  CHECK_ERROR(total(-1, 0), kInvalidArgument, "does not fit in int32");
}

TEST_CASE("The errors of the secure intrinsics hold no client's value") {
  const auto bounded = [](const Expr& x) { return FederatedSecureSum(x, 100); };
  CHECK(Total<int>(bounded, {1, 987654, 2}).status().message() ==
        "an input of a secure sum is outside the range from 0 to 100 [client 1]");

  const Computation select = Function("{int32[1]}@CLIENTS", [](const Expr& keys) {
    const Expr table = FederatedValue(Constant(Tensor::Vector({10, 20})), Placement::kServer);
    return FederatedSecureSelect(keys, FederatedValue(999999, Placement::kServer), table,
                                 [](const Expr& all, const Expr& key) { return Gather(all, key); });
  });
  // The first is above the largest key, and the second is only beyond the table.
  for (const int key : {1987654, 987654}) {
    const auto result = Invoke(select, Value::AtClients({Tensor::Vector({key})}));
    CHECK_ERROR(result, kInvalidArgument, "key");
    CHECK_THAT(std::string(result.status().message()), !Catch::Contains("987654"));
  }
}

TEST_CASE("A tuple with more names than elements is a failed value") {
  const auto executor = Must(Must(MakeLocalExecutorFactory())->Create({}));
  const Handle tuple = executor->CreateTuple({executor->CreateValue(1)}, {"a", "b"});
  CHECK_ERROR(executor->Compute(tuple).Wait(), kInvalidArgument, "more names");
}

}  // namespace
}  // namespace muster::testing
