// Arithmetic on a program's nodes, in which the rules are written.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "muster/base/status.h"
#include "muster/gpu/primitives/program.h"

namespace muster::gpu::lowering {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Why a rule cannot go on. It is thrown, so that rules can be plain formulas which never see the
// shape of a value that failed. LowerStep catches it, and nothing else does.
struct Refusal {
  absl::Status status;
};

[[noreturn]] void Refuse(std::string_view reason);

// A node of a program. Wherever an axis is asked for, a negative one counts from the end.
class Value {
 public:
  // Refuses if the program has failed.
  Value(Program& program, NodeId id);

  Program& program() const { return *program_; }
  NodeId id() const { return id_; }
  DType dtype() const { return program_->dtype(id_); }
  Shape shape() const { return program_->shape(id_); }
  int rank() const { return program_->node(id_).shape.rank(); }
  int64_t size() const { return program_->node(id_).size(); }
  int64_t dim(int64_t axis) const { return program_->node(id_).shape[Axis(axis)]; }

  // The axis counted from the start. Refuses if there is no such axis.
  int Axis(int64_t axis) const;

  // A scalar of this value's dtype. An infinity gives the limit of an integer dtype.
  Value Scalar(double number) const;

 private:
  Program* program_;
  NodeId id_;
};

using Values = std::vector<Value>;

// A value, or a number that takes the dtype of the operand beside it.
struct Operand {
  Operand(Value value) : value(value) {}
  template <typename T>
    requires std::integral<T> || std::floating_point<T>
  Operand(T number) : number(static_cast<double>(number)) {}

  std::optional<Value> value;
  double number = 0;
};

Value Constant(Program& program, const Tensor& tensor);
Value Filled(Program& program, DType dtype, const Shape& shape, double number);

// Elementwise. Operands are broadcast as in NumPy.

Value Apply(Function function, Value x);
Value Apply(Function function, Operand x, Operand y);
Value Select(Value condition, Operand then, Operand otherwise);
Value Cast(Value x, DType dtype);
Value Bitcast(Value x, DType dtype);

inline Value operator-(Value x) { return Apply(Function::kNeg, x); }
inline Value operator+(Operand x, Operand y) { return Apply(Function::kAdd, x, y); }
inline Value operator-(Operand x, Operand y) { return Apply(Function::kSub, x, y); }
inline Value operator*(Operand x, Operand y) { return Apply(Function::kMul, x, y); }
inline Value operator/(Operand x, Operand y) { return Apply(Function::kDiv, x, y); }
inline Value operator%(Operand x, Operand y) { return Apply(Function::kRem, x, y); }
inline Value operator<(Operand x, Operand y) { return Apply(Function::kLess, x, y); }
inline Value operator<=(Operand x, Operand y) { return Apply(Function::kLessEqual, x, y); }
inline Value operator>(Operand x, Operand y) { return y < x; }
inline Value operator>=(Operand x, Operand y) { return y <= x; }
inline Value operator~(Value x) { return Apply(Function::kNot, x); }
inline Value operator&(Operand x, Operand y) { return Apply(Function::kAnd, x, y); }
inline Value operator|(Operand x, Operand y) { return Apply(Function::kOr, x, y); }
inline Value operator^(Operand x, Operand y) { return Apply(Function::kXor, x, y); }
inline Value operator<<(Operand x, Operand y) { return Apply(Function::kShiftLeft, x, y); }
inline Value operator>>(Operand x, Operand y) { return Apply(Function::kShiftRight, x, y); }
inline Value Equal(Operand x, Operand y) { return Apply(Function::kEqual, x, y); }
inline Value Max(Operand x, Operand y) { return Apply(Function::kMax, x, y); }
inline Value Min(Operand x, Operand y) { return Apply(Function::kMin, x, y); }
inline Value Pow(Operand x, Operand y) { return Apply(Function::kPow, x, y); }
inline Value Abs(Value x) { return Apply(Function::kAbs, x); }
inline Value Sqrt(Value x) { return Apply(Function::kSqrt, x); }
inline Value Exp(Value x) { return Apply(Function::kExp, x); }
inline Value Log(Value x) { return Apply(Function::kLog, x); }
inline Value Tanh(Value x) { return Apply(Function::kTanh, x); }
inline Value Sigmoid(Value x) { return 1 / (1 + Exp(-x)); }
inline Value IsNan(Value x) { return ~Equal(x, x); }
inline Value IsFinite(Value x) { return Abs(x) < kInfinity; }

// The least finite number of x's dtype.
Value Lowest(Value x);

// Views.

Value Reshape(Value x, const Shape& shape);
Value Broadcast(Value x, const Shape& shape);
Value Transpose(Value x, const std::vector<int>& order);
Value SwapAxes(Value x, int64_t first, int64_t second);
Value Slice(Value x, int64_t axis, int64_t first, int64_t count);
Value Concatenate(const Values& parts, int64_t axis);
Value View(Value x, const Shape& shape, std::vector<AxisMap> maps, Operand fill = 0);

// With a new axis of size 1, which is that axis of the result.
Value Expand(Value x, int64_t axis);

// A vector, shaped to be broadcast along one axis of a value of that rank.
Value Along(Value vector, int axis, int rank);

// The maps of a view that changes nothing.
std::vector<AxisMap> IdentityMaps(int rank);

// Each element's position along an axis of `x`, shaped to be broadcast against `x`.
Value Positions(Value x, int64_t axis, DType dtype = DType::kInt32);

// The rest. A reduction keeps its axes, with size 1.

using Axes = std::vector<int>;

// From `first` up to, and not including, `last`.
Axes AxisRange(int first, int last);

Value Reduce(Function function, Value x, Axes axes);
inline Value Sum(Value x, const Axes& axes) { return Reduce(Function::kAdd, x, axes); }
Value Mean(Value x, const Axes& axes);

// See Program for these three.
Value Gather(Value x, Value indices, int64_t axis);
Value Scatter(std::optional<Function> function, Value base, Value indices, Value updates);
Value Product(Value a, Value b);

// The number of elements along the axes from `first` up to, and not including, `last`.
inline int64_t CountOf(const Shape& shape, int first, int last) {
  return *shape.Axes(first, last).ElementCount();
}

}  // namespace muster::gpu::lowering
