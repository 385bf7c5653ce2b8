#include "muster/values/value.h"

#include <limits>

#include "muster/values/support/own_count.h"
#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

Tensor SixNumbers() { return Tensor::Vector<int64_t>({0, 1, 2, 3, 4, 5}); }

TEST_CASE("Values print") {
  CHECK(Value::Tuple({10, 20}, {"a", "b"}).ToString() == "<a=10,b=20>");
  CHECK(Value::Tuple({0.5F, true, "x\n", Value()}).ToString() == "<0.5,true,'x\\x0a',<>>");
  CHECK(Value(std::complex<float>(1, -2)).ToString() == "1-2j");
  CHECK(Value::AtClients({1, 2, 3}).ToString() == "{1,2,3}@CLIENTS");
  CHECK(Value::AtServer(6).ToString() == "6@SERVER");
  CHECK(Must(SixNumbers().Reshaped({2, 3})).ToString() == "[[0,1,2],[3,4,5]]");
  CHECK(SixNumbers().ToString(2) == "[0,1,...]");
}

TEST_CASE("A value knows its type, and checks others") {
  const Value ragged = Value::AtClients({Tensor::Vector({1, 2}), Tensor::Vector({3})});
  CHECK(Must(ragged.GetType()).ToString() == "{int32[?]}@CLIENTS");
  CHECK_ERROR(Value::AtClients({1, 2.0F}).GetType(), kInvalidArgument, "int32 and float32");
  CHECK(Must(Value::AtClients({}, Type::Tensor(DType::kBool)).GetType()).ToString() ==
        "{bool}@CLIENTS");
  CHECK_ERROR(ragged.CheckType(Must(Type::Parse("{int32[2]}@CLIENTS"))), kInvalidArgument,
              "{int32[2]}@CLIENTS", "{int32[?]}@CLIENTS");

  const Type named = Must(Type::Parse("<a=int32,b=<c=bool>@SERVER>"));
  Value plain = Value::Tuple({1, Value::AtServer(Value::Tuple({true}))});
  Must(plain.CheckType(named));
  CHECK(Value(plain).WithNamesFrom(named).ToString() == "<a=1,b=<c=true>@SERVER>");
}

TEST_CASE("Only a tensor's sole owner may write") {
  Tensor original = SixNumbers();
  CHECK(original.unique());
  Tensor tail = original.Rows(2, 4);
  CHECK(tail.data<int64_t>() == original.data<int64_t>() + 2);
  CHECK_FALSE(original.unique());
  tail.MakeUnique();
  tail.mutable_data<int64_t>()[0] = 99;
  CHECK(original == SixNumbers());
  CHECK(original.unique());

  std::vector<Value> parts;
  parts.emplace_back(std::move(original));
  Value tuple = Value::Tuple(std::move(parts));
  CHECK_FALSE(Value(tuple).TakeParts()[0].tensor().unique());
  parts = std::move(tuple).TakeParts();
  CHECK(parts[0].tensor().unique());

  const auto bytes = std::make_shared<std::vector<float>>(1000, 1.5F);
  const Tensor borrowed =
      Must(Tensor::Borrow(DType::kFloat32, {1000}, std::as_bytes(std::span(*bytes)), bytes));
  CHECK(borrowed.data<float>() == bytes->data());
  CHECK_FALSE(borrowed.unique());
}

TEST_CASE("A tensor with a count of its own shares the elements, however often that is done") {
  const Tensor original = Tensor::Vector<float>(std::vector(1000, 1.5F));
  Tensor latest = original;
  // A chain of that many owners would overflow the stack when it is freed.
  for (int i = 0; i < 1'000'000; ++i) latest = internal::WithOwnCount(latest);
  CHECK(latest.bytes() == original.bytes());
  CHECK_FALSE(latest.unique());
  CHECK_FALSE(original.unique());
  latest = Tensor();
  CHECK(original.unique());
}

TEST_CASE("A tensor can be assigned one that only it keeps alive") {
  struct Box final : Object {
    ~Box() override { item = Tensor::Scalar(0); }
    Tensor item = Tensor::Scalar(7);
  };
  Tensor tensor = Tensor::Variant(std::make_shared<Box>());
  tensor = tensor.object<Box>()->item;
  CHECK(tensor == Tensor::Scalar(7));
}

TEST_CASE("Impossible tensors are refused") {
  CHECK_ERROR(Tensor::Allocate(DType::kInt32, {2, -1}), kInvalidArgument, "[2,-1]");
  CHECK_ERROR(Tensor::Allocate(DType::kInt32, {1 << 20, 1 << 20}), kResourceExhausted, "limit");
  CHECK_ERROR(Tensor::Allocate(DType::kVariant, {}), kInvalidArgument, "variant");
  CHECK_ERROR(SixNumbers().Reshaped({4}), kInvalidArgument, "[6]", "[4]");
}

TEST_CASE("Equality and digests go by bits, structure and names") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<Value> distinct = {0.0F,
                                       -0.0F,
                                       nan,
                                       0,
                                       Value(),
                                       Value::Tuple({0}),
                                       Value::Tuple({0}, {"a"}),
                                       Value::AtServer(0),
                                       Value::AtAllClients(0),
                                       Value::AtClients({0})};
  for (const Value& a : distinct) {
    for (const Value& b : distinct) {
      CHECK((a == b) == (&a == &b));
      CHECK((a.ComputeDigest() == b.ComputeDigest()) == (&a == &b));
    }
  }
}

TEST_CASE("A computation knows its free names") {
  using C = Computation;
  const C x(C::Reference{"x"});
  const C y(C::Reference{"y"});
  const C block(C::Block{{{"y", y}}, C(C::Call{x, y})});
  CHECK(block.free_names() == std::vector<std::string>{"x", "y"});
  const C lambda(C::Lambda{"x", block});
  CHECK(lambda.free_names() == std::vector<std::string>{"y"});
  CHECK(lambda.ToString() == "(x -> (let y=y in x(y)))");
}

}  // namespace
}  // namespace muster
