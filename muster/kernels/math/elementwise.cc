#include "muster/kernels/math/elementwise.h"

#include <utility>

#include "muster/kernels/internal/arguments.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/math_ops.h"

namespace muster::internal {
namespace {

const ElementwiseTable& Table() {
  static const ElementwiseTable* const kTable = [] {
    auto* const table = new ElementwiseTable;
    DefineArithmetic(*table);
    DefineDivision(*table);
    DefineElementaryFunctions(*table);
    DefineSpecialFunctions(*table);
    DefineLogic(*table);
    return table;
  }();
  return *kTable;
}

// Whether `x` can take a result of this dtype, given that their shapes agree.
bool IsReusable(const Tensor& x, DType result) { return x.dtype() == result && x.unique(); }

// Whether broadcasting `x` against `other` leaves the shape of `other` as it is, trivially.
bool IsSingleWithin(const Tensor& x, const Tensor& other) {
  return x.size() == 1 && x.rank() <= other.rank();
}

// Gives `write` the place for a result of this dtype and shape, which is an operand if possible.
template <typename Writer>
absl::StatusOr<Tensor> Produce(DType dtype, const Shape& shape, int64_t size, Tensor& x, Tensor& y,
                               Writer write) {
  for (Tensor* const operand : {&x, &y}) {
    if (operand->size() == size && operand->rank() == shape.rank() && size > 0 &&
        IsReusable(*operand, dtype)) {
      write(operand->mutable_bytes());
      return std::move(*operand);
    }
  }
  absl::StatusOr<Tensor> out = Tensor::Allocate(dtype, shape);
  if (out.ok() && size > 0) write(out->mutable_bytes());
  return out;
}

absl::StatusOr<Tensor> RunBroadcast(const BinaryOp::Loop& loop, Tensor& x, Tensor& y) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(x.shape(), y.shape()));
  const int64_t size = shape.ElementCount().value_or(-1);  // Allocation reports an overflow.
  return Produce(loop.result, shape, size, x, y, [&](std::byte* out) {
    const BroadcastLoop rows(shape, {&x.shape(), &y.shape()});
    const size_t operand_size = ElementSize(loop.operand);
    const size_t result_size = ElementSize(loop.result);
    rows.ForEachRow([&](int64_t first, const BroadcastLoop::Offsets& at) {
      loop.row(x.bytes() + at[0] * operand_size, rows.step(0), y.bytes() + at[1] * operand_size,
               rows.step(1), out + first * result_size, rows.row_length());
    });
  });
}

absl::StatusOr<Tensor> Run(const BinaryOp::Loop& loop, Tensor& x, Tensor& y) {
  const bool x_repeats = IsSingleWithin(x, y);
  const bool y_repeats = !x_repeats && IsSingleWithin(y, x);
  if (!x_repeats && !y_repeats && x.shape() != y.shape()) return RunBroadcast(loop, x, y);
  const Tensor& full = x_repeats ? y : x;
  return Produce(loop.result, full.shape(), full.size(), x, y, [&](std::byte* out) {
    loop.row(x.bytes(), x_repeats ? 0 : 1, y.bytes(), y_repeats ? 0 : 1, out, full.size());
  });
}

absl::StatusOr<Tensor> Run(const UnaryOp::Loop& loop, Tensor& x) {
  if (IsReusable(x, loop.result)) {
    loop.row(x.bytes(), x.mutable_bytes(), x.size());
    return std::move(x);
  }
  absl::StatusOr<Tensor> out = Tensor::Allocate(loop.result, x.shape());
  if (out.ok()) loop.row(x.bytes(), out->mutable_bytes(), x.size());
  return out;
}

// Widens the operands to the loop's dtype, and narrows a result of that dtype again.
template <typename Loop, typename... Tensors>
absl::StatusOr<Tensor> RunWidened(const Loop& loop, DType dtype, Tensors&... operands) {
  for (Tensor* const operand : {&operands...}) {
    MUSTER_ASSIGN_OR_RETURN(*operand, Cast(std::move(*operand), loop.operand));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Run(loop, operands...));
  return Cast(std::move(out), loop.result == loop.operand ? dtype : loop.result);
}

}  // namespace

const UnaryOp* FindUnaryOp(std::string_view name) {
  const auto found = Table().unary.find(name);
  return found != Table().unary.end() ? &found->second : nullptr;
}

const BinaryOp* FindBinaryOp(std::string_view name) {
  const auto found = Table().binary.find(name);
  return found != Table().binary.end() ? &found->second : nullptr;
}

absl::StatusOr<Tensor> Apply(const UnaryOp& op, Tensor x) {
  const UnaryOp::Loop* const loop = op.Find(x.dtype());
  if (loop == nullptr) return UnsupportedDType(x.dtype());
  return loop->operand == x.dtype() ? Run(*loop, x) : RunWidened(*loop, x.dtype(), x);
}

absl::StatusOr<Tensor> Apply(const BinaryOp& op, Tensor x, Tensor y) {
  if (x.dtype() != y.dtype()) return ExpectSameDType(x, y);
  const BinaryOp::Loop* const loop = op.Find(x.dtype());
  if (loop == nullptr) return UnsupportedDType(x.dtype());
  if (!op.broadcasts) MUSTER_RETURN_IF_ERROR(ExpectSameShape(x, y));
  if (op.check != nullptr) MUSTER_RETURN_IF_ERROR(op.check(x, y));
  return loop->operand == x.dtype() ? Run(*loop, x, y) : RunWidened(*loop, x.dtype(), x, y);
}

absl::Status UnsupportedDType(DType dtype) {
  return InvalidArgument("dtype ", dtype, " is not supported");
}

UnaryOp& ElementwiseTable::Unary(std::string_view name, std::string_view signature) {
  UnaryOp& op = unary[name];
  op.signature = signature;
  return op;
}

BinaryOp& ElementwiseTable::Binary(std::string_view name, std::string_view signature) {
  BinaryOp& op = binary[name];
  op.signature = signature;
  return op;
}

void AddElementwiseOps(OpTable& ops) {
  for (const auto& [name, op] : Table().unary) {
    ops.Add(std::string(name), op.signature, [op = &op](KernelContext& context) {
      return SetResult(context, Apply(*op, context.TakeInput(0)));
    });
  }
  for (const auto& [name, op] : Table().binary) {
    ops.Add(std::string(name), op.signature, [op = &op](KernelContext& context) {
      Tensor x = context.TakeInput(0);
      return SetResult(context, Apply(*op, std::move(x), context.TakeInput(1)));
    });
  }
}

}  // namespace muster::internal
