#include <cmath>
#include <limits>

#include "muster/types/type.h"
#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

TEST_CASE("Types print as they parse") {
  for (const char* text :
       {"int32", "int32[3]", "float32[?,0,7]", "'float32'(shape=None)", "int64*", "<>", "placement",
        "<a=int32,b=<int32,int32>>", "<x=float32,int8>*",
        "<a='str'(shape=None),'bool'(shape=None)>", "( -> int32)", "(<int32,bool> -> (str -> <>))",
        "{int32}@CLIENTS", "int32@CLIENTS", "int32@SERVER", "{<x=float32[?]>*}@CLIENTS",
        "int64*@SERVER", "<dense/kernel:0=bfloat16>"}) {
    CHECK(Must(Type::Parse(text)).ToString() == text);
  }
  for (const DType dtype : kValueDTypes) CHECK(Must(Type::Parse(ToString(dtype))).dtype() == dtype);
  CHECK(Must(Type::Parse(" < a = string [ 2 , ? ] , int8 > ")).ToString() == "<a=str[2,?],int8>");
  CHECK(Type::AtClients(Type::Tensor(DType::kInt32)) == Must(Type::Parse("{int32}@CLIENTS")));
}

TEST_CASE("A malformed type is refused with its cause") {
  CHECK_ERROR(Type::Parse(""), kInvalidArgument, "expected a type");
  CHECK_ERROR(Type::Parse("<int32,flaot32>"), kInvalidArgument, "position 8",
              "did you mean float32?");
  CHECK_ERROR(Type::Parse("{float}@CLIENTS"), kInvalidArgument, "did you mean float32?");
  CHECK_ERROR(Type::Parse("Int64"), kInvalidArgument, "did you mean int64?");
  CHECK_ERROR(Type::Parse("int32[-1]"), kInvalidArgument, "a size");
  CHECK_ERROR(Type::Parse("int32[99999999999999999999]"), kInvalidArgument, "a size");
  CHECK_ERROR(Type::Parse("<int32"), kInvalidArgument, "'>'");
  CHECK_ERROR(Type::Parse("int32@MOON"), kInvalidArgument, "SERVER or CLIENTS");
  CHECK_ERROR(Type::Parse("int32 int32"), kInvalidArgument, "the end");
  CHECK_ERROR(Type::Parse("<a=int32,a=bool>"), kInvalidArgument, "'a' is repeated");
  CHECK_ERROR(Type::Parse("placement*"), kInvalidArgument, "cannot hold");
  CHECK_ERROR(Type::Parse("<int32*>*"), kInvalidArgument, "cannot hold");
  CHECK_ERROR(Type::Parse("{( -> int32)}@CLIENTS"), kInvalidArgument, "cannot hold");
  CHECK_ERROR(Type::Parse(std::string(100'000, '<')), kInvalidArgument, "deeper");
}

TEST_CASE("Assignability") {
  const auto accepts = [](const char* target, const char* source) {
    return Must(Type::Parse(target)).IsAssignableFrom(Must(Type::Parse(source)));
  };
  for (const auto& [wider, narrower] : std::vector<std::pair<const char*, const char*>>{
           {"int32[?]", "int32[3]"},
           {"'int32'(shape=None)", "int32"},
           {"<a=int32,b=bool>", "<int32,b=bool>"},
           {"int32[?]*", "int32[2]*"},
           {"{int32}@CLIENTS", "int32@CLIENTS"},
           {"(int32[3] -> int32[?])", "(int32[?] -> int32[3])"}}) {
    CAPTURE(wider, narrower);
    CHECK(accepts(wider, narrower));
    CHECK_FALSE(accepts(narrower, wider));
  }
  for (const auto& [a, b] :
       std::vector<std::pair<const char*, const char*>>{{"int32", "int64"},
                                                        {"int32[?]", "int32[?,?]"},
                                                        {"<a=int32,b=int32>", "<b=int32,a=int32>"},
                                                        {"<int32>", "<int32,int32>"},
                                                        {"int32", "int32*"},
                                                        {"int32@SERVER", "int32@CLIENTS"},
                                                        {"( -> int32)", "(<> -> int32)"}}) {
    CAPTURE(a, b);
    CHECK_FALSE(accepts(a, b));
    CHECK_FALSE(accepts(b, a));
  }
}

TEST_CASE("Shapes merge, generalise and count") {
  CHECK(PartialShape({2, -1}).Merge({-1, 3}) == PartialShape({2, 3}));
  CHECK(PartialShape({2}).Merge({3}) == std::nullopt);
  CHECK(PartialShape({2, 4}).Generalize({2, 3}) == PartialShape({2, -1}));
  CHECK(Shape({2, 0, 3}).ElementCount() == 0);
  CHECK(Shape({0, int64_t{1} << 40, int64_t{1} << 40}).ElementCount() == std::nullopt);
}

TEST_CASE("Narrow floats convert exactly, and round to even") {
  int changed = 0;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const auto half = static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(bits)));
    const auto brain = static_cast<float>(std::bit_cast<BFloat16>(static_cast<uint16_t>(bits)));
    changed += !std::isnan(half) && Float16(half).bits != bits;
    changed += !std::isnan(brain) && BFloat16(brain).bits != bits;
  }
  CHECK(changed == 0);
  CHECK(Float16(1.0F).bits == 0x3C00);
  CHECK(static_cast<float>(Float16(2049.0F)) == 2048);
  CHECK(static_cast<float>(Float16(2051.0F)) == 2052);
  CHECK(std::isinf(static_cast<float>(Float16(65520.0F))));
  CHECK(static_cast<float>(BFloat16(257.0F)) == 256);
}

TEST_CASE("only a tuple type has elements") {
  const Type number = Type::Tensor(DType::kInt32);
  CHECK(Type::Tuple({number}).elements().size() == 1);
  CHECK(Type::Sequence(number).elements().empty());
  CHECK(Type::AtClients(number).elements().empty());
  CHECK(Type::Function(number, number).elements().empty());
}

}  // namespace
}  // namespace muster
