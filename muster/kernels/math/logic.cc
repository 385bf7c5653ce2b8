// Comparisons, tests, and operations on bools and on the bits of integers.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/math/scalar_ops.h"

namespace muster::internal {
namespace {

// A shift is clamped to the width of its dtype, as in TensorFlow.
template <typename T>
T ShiftCount(T count) {
  return std::clamp<T>(count, 0, 8 * sizeof(T) - 1);
}

void DefineComparisons(ElementwiseTable& table) {
  constexpr auto kOrdered = kFloat64s | kWideIntegers;
  constexpr auto kComparable = kOrdered | kComplexes | kBools | kStrings;
  DefineHot(table.Binary("Equal"), kComparable, std::equal_to());
  DefineHot(table.Binary("NotEqual"), kComparable, std::not_equal_to());
  DefineHot(table.Binary("Less"), kOrdered, std::less());
  DefineHot(table.Binary("LessEqual"), kOrdered, std::less_equal());
  DefineHot(table.Binary("Greater"), kOrdered, std::greater());
  DefineHot(table.Binary("GreaterEqual"), kOrdered, std::greater_equal());
}

void DefineTests(ElementwiseTable& table) {
  DefineHot(table.Unary("IsFinite"), kFloat64s,
            []<typename T>(T x) { return std::abs(x) < std::numeric_limits<T>::infinity(); });
  Define(table.Unary("IsInf"), kWideFloats,
         []<typename T>(T x) { return std::abs(x) == std::numeric_limits<T>::infinity(); });
  Define(table.Unary("IsNan"), kWideFloats, [](auto x) { return std::isnan(x); });
}

void DefineBits(ElementwiseTable& table) {
  Define(table.Binary("LogicalAnd"), kBools, [](bool x, bool y) { return (x & y) != 0; });
  Define(table.Binary("LogicalOr"), kBools, [](bool x, bool y) { return (x | y) != 0; });
  Define(table.Unary("LogicalNot"), kBools, std::logical_not());
  Define(table.Binary("BitwiseAnd"), kWideIntegers, std::bit_and());
  Define(table.Binary("BitwiseOr"), kWideIntegers, std::bit_or());
  Define(table.Binary("BitwiseXor"), kWideIntegers, std::bit_xor());
  Define(table.Unary("Invert"), kWideIntegers, std::bit_not());
  Define(table.Binary("LeftShift"), kIntegers,
         []<typename T>(T x, T y) { return static_cast<T>(Wrapping(x) << ShiftCount(y)); });
  Define(table.Binary("RightShift"), kIntegers,
         []<typename T>(T x, T y) { return static_cast<T>(x >> ShiftCount(y)); });
  Define(table.Unary("PopulationCount"), kIntegers, []<typename T>(T x) {
    return static_cast<uint8_t>(std::popcount(static_cast<std::make_unsigned_t<T>>(x)));
  });
}

}  // namespace

void DefineLogic(ElementwiseTable& table) {
  DefineComparisons(table);
  DefineTests(table);
  DefineBits(table);
}

}  // namespace muster::internal
