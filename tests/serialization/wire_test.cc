#include "muster/serialization/wire.h"

#include <cmath>
#include <complex>
#include <limits>

#include "muster/base/text.h"
#include "muster/executors/context.h"
#include "muster/serialization/convert.h"
#include "tests/serialization/random_values.h"

namespace muster::testing {
namespace {

// Protobuf fields, written without the code under test.
std::string Varint(uint64_t n) {
  return n < 128 ? std::string(1, static_cast<char>(n))
                 : static_cast<char>(n % 128 + 128) + Varint(n / 128);
}
std::string Number(int field, int64_t value) { return Varint(field * 8) + Varint(value); }
std::string Sized(int field, const std::string& bytes) {
  return Varint(field * 8 + 2) + Varint(bytes.size()) + bytes;
}

std::string ProtoOf(DType dtype, int64_t size, const std::string& rest) {
  return Number(1, static_cast<int>(dtype)) + Sized(2, Sized(2, Number(1, size))) + rest;
}
std::string ArrayOf(DType dtype, int64_t size, const std::string& rest) {
  return Number(1, static_cast<int>(dtype)) + Sized(2, Number(1, size)) + rest;
}
std::string IntArray(int value) { return Number(1, 3) + Sized(6, Number(1, value)); }

Type TypeOf(std::string_view text) { return Must(Type::Parse(text)); }

std::string Elements(const Value& sequence) {
  return Join(Must(ReadSequence(sequence.sequence(), 10)), " ");
}

TEST_CASE("Computations that are read share their equal constants") {
  const auto read = [](const std::string& name, float element) {
    const Attrs attrs = {{"value", Tensor::Vector<float>(std::vector(5000, element))}};
    const Computation leaf(Computation::Leaf{.graph = Graph({{name, "Const", {}, attrs}})});
    const Computation back = Must(ParseComputation(Must(SerializeComputation(leaf))));
    return *back.As<Computation::Leaf>()->graph.nodes()[0].attrs.at("value").As<Tensor>();
  };
  const Tensor first = read("a", 1);
  CHECK(read("b", 1).bytes() == first.bytes());
  CHECK(read("a", 2).values<float>().back() == 2);
  CHECK(first.values<float>().back() == 1);
  CHECK_FALSE(first.unique());
}

TEST_CASE("Every value comes back from the wire with its type") {
  RandomValues random(1);
  for (int i = 0; i < 500; ++i) {
    const Value value = random.Next();
    INFO(value.ToString());
    const Value back = Must(ParseValue(Must(SerializeValue(value))));
    REQUIRE(back == value);
    REQUIRE(back.GetType() == value.GetType());
  }
}

TEST_CASE("Tensors and sequences come back from each of TFF's dialects") {
  const Dialect dialect = GENERATE(Dialect::kTff87, Dialect::kTff85);
  RandomValues random(2);
  for (int i = 0; i < 100; ++i) {
    const Value data = random.NextData();
    REQUIRE(Must(ParseValue(Must(SerializeValue(data, dialect)))) == data);
    const std::vector elements(random.Below(3), data);
    const Value sequence = Must(Sequence::FromElements(Must(data.GetType()), elements));
    const Value back = Must(ParseValue(Must(SerializeValue(sequence, dialect))));
    REQUIRE(Must(ReadSequence(back.sequence(), 9)) == elements);
  }
}

TEST_CASE("Clients whose sequences differ only in their data share one graph") {
  const auto rows = [](int n) { return Must(Sequence::FromSlices(Tensor::Vector({n, n + 1}))); };
  const Value sent = Value::AtClients({rows(1), rows(5)});
  const Value back = Must(ParseValue(Must(SerializeValue(sent, Dialect::kTff87))));
  CHECK(&back.members()[0].sequence().graph().nodes() ==
        &back.members()[1].sequence().graph().nodes());
  CHECK(Elements(back.members()[1]) == "5 6");
}

TEST_CASE("Types come back from the wire") {
  for (const char* text : {"int32", "float32[3,?]", "<>", "<a=str,bool*>", "( -> placement)",
                           "({int64}@CLIENTS -> <int8@SERVER,int8@CLIENTS>)"}) {
    CHECK(Must(ParseTypeProto(Must(SerializeTypeProto(TypeOf(text))))) == TypeOf(text));
  }
  const Type any_rank = Type::Tensor(DType::kBool, PartialShape::UnknownRank());
  CHECK(Must(ParseTypeProto(Must(SerializeTypeProto(any_rank)))) == any_rank);
  CHECK_ERROR(ParseTypeProto(Must(SerializeTypeProto(Type::Sequence(TypeOf("bool*"))))),
              kInvalidArgument, "sequence");
}

TEST_CASE("A TensorProto's short list repeats its last entry") {
  const auto read = [](DType dtype, const std::string& rest) {
    return Must(ParseTensorProto(ProtoOf(dtype, 3, rest))).ToString();
  };
  CHECK(read(DType::kInt8, Number(7, 1) + Number(7, -2)) == "[1,-2,-2]");
  CHECK(read(DType::kInt64, Sized(10, "\1\2\3\4")) == "[1,2,3]");
  CHECK(read(DType::kFloat32, "") == "[0,0,0]");
  CHECK(read(DType::kFloat16, Number(13, 0x3E00)) == "[1.5,1.5,1.5]");
  CHECK(read(DType::kString, Sized(8, "a") + Sized(8, "b")) == "['a','b','b']");
  CHECK(read(DType::kString, Sized(4, std::string("\2\0\1abc", 6))) == "['ab','','c']");
  CHECK(Must(ParseTensorProto(ProtoOf(DType::kBool, 2, Sized(4, "\7\1")))) ==
        Tensor::Vector({true, true}));
}

TEST_CASE("A reference dtype is read as its base") {
  const std::string attr = Sized(5, Sized(1, "T") + Sized(2, Number(6, 101)));
  const Graph graph = Must(ParseGraphDef(Sized(1, Sized(1, "v") + attr)));
  CHECK(*graph.nodes().at(0).attrs.at("T").As<DType>() == DType::kFloat32);
}

TEST_CASE("The forms of other versions of TFF are read") {
  const std::string two = Sized(4, Sized(1, IntArray(1)) + Sized(1, IntArray(2))) +
                          Sized(4, Sized(1, IntArray(3)) + Sized(1, IntArray(4)));
  const std::string type = Sized(2, Must(SerializeTypeProto(TypeOf("<z=int32,a=int32>"))));
  CHECK(Elements(Must(ParseValue(Sized(4, type + two)))) == "<z=1,a=2> <z=3,a=4>");
  CHECK(Elements(Must(ParseValue(Sized(4, two)))) == "<1,2> <3,4>");
  CHECK(Elements(Must(ParseValue(Sized(4, type)))).empty());

  const Computation pair(Computation::Reference{"x"}, TypeOf("<a=int32,b=int32>"));
  const std::string by_name = Sized(9, Sized(1, Must(SerializeComputation(pair))) + Sized(2, "b"));
  CHECK(Must(ParseComputation(by_name)).ToString() == "x[1]");
}

TEST_CASE("A bad message is refused with its cause") {
  const auto array = [](DType dtype, int64_t size, const std::string& rest) {
    return ParseValue(Sized(6, ArrayOf(dtype, size, rest)));
  };
  CHECK_ERROR(ParseValue(std::string(64, '\xff')), kInvalidArgument, "malformed");
  CHECK_ERROR(ParseValue(""), kInvalidArgument, "empty");
  CHECK_ERROR(array(DType::kInt32, 3, Sized(18, "12345678")), kInvalidArgument, "8 bytes", "[3]");
  CHECK_ERROR(array(DType::kInt32, int64_t{1} << 40, Sized(18, "1234")), kInvalidArgument, "4 by");
  CHECK_ERROR(array(DType::kInt32, -1, Sized(18, "")), kInvalidArgument, "[-1]");
  CHECK_ERROR(array(DType::kInt32, 2, Sized(6, Number(1, 5))), kInvalidArgument, "with 1");
  CHECK_ERROR(array(DType::kInt64, 1, Sized(6, Number(1, 5))), kInvalidArgument, "with 0");
  CHECK_ERROR(array(DType::kInt32, 1, Number(100, 1)), kInvalidArgument, "part 1");
  CHECK_ERROR(array(DType::kVariant, 1, ""), kUnimplemented, "21");
  CHECK_ERROR(ParseTensorProto(ProtoOf(DType::kInt64, 1 << 30, "")), kResourceExhausted, "2 GiB");
  CHECK_ERROR(ParseComputation(Sized(12, "")), kUnimplemented, "XLA");

  const auto placed = [](const std::string& uri, bool all_equal) {
    const std::string type = Sized(1, Sized(2, Sized(1, uri))) + Number(2, all_equal ? 1 : 0);
    return ParseValue(Sized(5, Sized(1, type)));
  };
  CHECK_ERROR(placed("moon", true), kInvalidArgument, "'moon'");
  CHECK_ERROR(placed("server", false), kInvalidArgument, "all-equal");
  CHECK_ERROR(placed("clients", true), kInvalidArgument, "exactly one");
  CHECK_ERROR(SerializeValue(Tensor::Variant(std::make_shared<Object>())), kInvalidArgument,
              "variant");
}

TEST_CASE("Nesting is bounded in both directions") {
  Value value = 1;
  while (value.depth() < kMaxNesting) value = Value::Tuple({value});
  const std::string deepest = Must(SerializeValue(value));
  CHECK(Must(ParseValue(deepest)) == value);
  CHECK_ERROR(SerializeValue(Value::Tuple({value})), kInvalidArgument, "nests");
  CHECK_ERROR(ParseValue(Sized(3, Sized(1, Sized(2, deepest)))), kInvalidArgument, "nests");

  std::string type;
  std::string computation;
  for (int i = 0; i < 5000; ++i) {
    type = Sized(3, Sized(1, type));
    computation = Sized(4, Sized(2, computation));
  }
  CHECK_ERROR(ParseTypeProto(type), kInvalidArgument, "nests");
  CHECK_ERROR(ParseComputation(computation), kInvalidArgument, "nests");
}

TEST_CASE("A damaged message is refused, or is a value that can be sent again") {
  RandomValues random(3);
  int refused = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string bytes = Must(SerializeValue(random.Next(1)));
    CHECK_FALSE(ParseValue(bytes.substr(0, random.Below(bytes.size()))).ok());
    bytes[random.Below(bytes.size())] = static_cast<char>(random.Below(256));
    const absl::StatusOr<Value> value = ParseValue(bytes);
    refused += value.ok() ? 0 : 1;
    if (value.ok()) Must(ParseValue(Must(SerializeValue(*value))));
  }
  CHECK(refused > 1000);
}

TEST_CASE("A number converts where nothing is lost") {
  const auto as = [](const Value& value, std::string_view type) {
    return ConvertValue(value, TypeOf(type));
  };
  CHECK(Must(as(10.0, "int32")) == 10);
  CHECK(Must(as(255, "uint8")) == uint8_t{255});
  CHECK(Must(as(0.5, "float16")) == Float16(0.5F));
  CHECK(Must(as(std::complex<double>(2, 0), "int64")) == int64_t{2});
  CHECK(std::isnan(Must(as(std::nan(""), "float32")).tensor().scalar<float>()));
  CHECK(Must(as(Value::Tuple({1.0, Value::AtClients({2, 3})}), "<a=int32,b={float32}@CLIENTS>")) ==
        Value::Tuple({1, Value::AtClients({2.F, 3.F})}, {"a", "b"}));

  CHECK_ERROR(as(10.5, "int32"), kInvalidArgument, "float64", "int32", "10.5");
  CHECK_ERROR(as(Tensor::Vector({1, 256}), "uint8[2]"), kInvalidArgument, "256");
  CHECK_ERROR(as(-1, "uint64"), kInvalidArgument, "-1");
  CHECK_ERROR(as(0x1p63, "int64"), kInvalidArgument, "int64");
  CHECK_ERROR(as(std::numeric_limits<int64_t>::max(), "float64"), kInvalidArgument, "float64");
  CHECK_ERROR(as(0.1, "float32"), kInvalidArgument, "0.1");
  CHECK_ERROR(as(1e300, "float32"), kInvalidArgument, "float32");
  CHECK_ERROR(as(std::nan(""), "int32"), kInvalidArgument, "int32");
  CHECK_ERROR(as(std::complex<float>(1, 1), "float32"), kInvalidArgument, "complex64");

  const Value numbers = Must(Sequence::FromSlices(Tensor::Vector<int64_t>({1, 2})));
  CHECK_ERROR(as(Tensor::Vector({1, 2}), "int32[3]"), kInvalidArgument, "int32[2]", "int32[3]");
  CHECK_ERROR(as(numbers, "float32*"), kInvalidArgument, "int64*", "float32*");
  CHECK_ERROR(as(1.F, "int64*"), kInvalidArgument, "float32", "int64*");
  CHECK_ERROR(as(1, "bool"), kInvalidArgument, "int32", "bool");
}

}  // namespace
}  // namespace muster::testing
