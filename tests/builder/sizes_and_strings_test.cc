// The types and the mistakes of dynamic shapes and strings. Their values are in programs.cc.
#include "tests/builder/run.h"

namespace muster::testing {
namespace {

using X = const Expr&;

std::string ResultType(std::string_view parameter, const Body& body) {
  return Must(Build(parameter, body)).type()->result().ToString();
}

TEST_CASE("a type keeps the sizes that are constants") {
  CHECK(ResultType("float32[?,6]", [](X x) {
          const Expr rows = SizeAlong(x, 0);
          return Tuple({Reshape(x, {rows, int64_t{2}, 3}), RandomNormal(ShapeOf(x)),
                        BroadcastTo(x, {2, rows, SizeAlong(x, 1)}),
                        Slice(x, {rows - 1, 2}, {1, -1})});
        }) == "<float32[?,2,3],float32[?,6],float32[2,?,6],float32[1,4]>");
  CHECK(ResultType("float32[4,6]", [](X x) { return Reshape(x, {SizeAlong(x, 1), -1}); }) ==
        "float32[6,4]");
  CHECK(ResultType("str[2,?]", [](X x) { return StringSplit(x); }) == "str[2,?,?]");
}

TEST_CASE("sizes that cannot be right are refused") {
  const auto build = [](const Body& body) { return Build("<float32[?,6],int32>", body); };
  CHECK_ERROR(build([](X x, X n) { return Reshape(x, {n, -1, -1}); }), kInvalidArgument,
              "only one");
  CHECK_ERROR(build([](X x, X n) { return Reshape(x, {n, 1.5}); }), kInvalidArgument, "float32");
  CHECK_ERROR(build([](X x, X n) { return Reshape(x, Range(0, n)); }), kInvalidArgument,
              "int32[?]");
  CHECK_ERROR(build([](X x, X) { return Reshape(x, {ShapeOf(x)}); }), kInvalidArgument, "scalar");
  CHECK_ERROR(build([](X, X n) { return RandomUniform({n, -1}); }), kInvalidArgument, "-1");
  CHECK_ERROR(build([](X, X n) { return RandomNormal({n}, DType::kInt32); }), kInvalidArgument,
              "floating");
  CHECK_ERROR(build([](X x, X n) { return BroadcastTo(x, {n, 5}); }), kInvalidArgument, "[?,5]");
  CHECK_ERROR(build([](X x, X n) { return Slice(x, {n}, {1}); }), kInvalidArgument, "each axis");
  CHECK_ERROR(build([](X x, X n) { return Slice(x, {n, 2}, {1, 5}); }), kInvalidArgument, "axis 1");

  const Computation reshape =
      Must(Build("int32", [](X n) { return Reshape(Range(0, 6), {n, 2}); }));
  CHECK_ERROR(Invoke(reshape, 4), kInvalidArgument, "Reshape");
}

TEST_CASE("string functions refuse what is not text") {
  CHECK_ERROR(Build("int32", StringLower), kInvalidArgument, "StringLower", "strings");
  CHECK_ERROR(Build("<str[2],str[3]>", [](X a, X b) { return StringJoin({a, b}); }),
              kInvalidArgument, "[2] and [3]");
  CHECK_ERROR(Build("str", [](X x) { return StringToHashBucket(x, 0); }), kInvalidArgument,
              "0 buckets");
  CHECK_ERROR(Build("str", [](X x) { return StringToNumber(x, DType::kBool); }), kInvalidArgument,
              "bool");
  CHECK_ERROR(Invoke(Must(Build("str", [](X x) { return StringToNumber(x); })), "ten"),
              kInvalidArgument, "'ten'");
}

}  // namespace
}  // namespace muster::testing
