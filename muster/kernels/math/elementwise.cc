#include "muster/kernels/math/elementwise.h"

#include <utility>

#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/math/broadcast_rows.h"
#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/math_ops.h"
#include "muster/kernels/support/arguments.h"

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

// Gives `write` the place for a result of this dtype and shape, which is an operand if possible,
// and leaves the result in `x`.
template <typename Writer>
absl::Status Produce(DType dtype, const Shape& shape, int64_t size, Tensor& x, Tensor& y,
                     Writer write) {
  const auto can_hold = [&](const Tensor& operand) {
    return operand.size() == size && operand.rank() == shape.rank() && size > 0 &&
           IsReusable(operand, dtype);
  };
  if (can_hold(x)) return write(x.mutable_bytes());
  if (can_hold(y)) {
    MUSTER_RETURN_IF_ERROR(write(y.mutable_bytes()));
    x = std::move(y);
    return absl::OkStatus();
  }
  absl::StatusOr<Tensor> out = Tensor::Allocate(dtype, shape);
  if (!out.ok()) return out.status();
  if (size > 0) MUSTER_RETURN_IF_ERROR(write(out->mutable_bytes()));
  x = *std::move(out);
  return absl::OkStatus();
}

absl::Status Run(const BinaryOp::Loop& loop, Tensor& x, Tensor& y) {
  const bool x_repeats = IsSingleWithin(x, y);
  const bool y_repeats = !x_repeats && IsSingleWithin(y, x);
  if (x_repeats || y_repeats || x.shape() == y.shape()) {
    const Tensor& full = x_repeats ? y : x;
    return Produce(loop.result, full.shape(), full.size(), x, y, [&](std::byte* out) {
      loop.row(x.bytes(), x_repeats ? 0 : 1, y.bytes(), y_repeats ? 0 : 1, out, full.size());
      return absl::OkStatus();
    });
  }
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(x.shape(), y.shape()));
  const int64_t size = shape.ElementCount().value_or(-1);  // Allocation reports an overflow.
  return Produce(loop.result, shape, size, x, y,
                 [&](std::byte* out) { return RunBroadcast(loop, x, y, shape, out); });
}

absl::Status Run(const UnaryOp::Loop& loop, Tensor& x) {
  if (IsReusable(x, loop.result)) {
    loop.row(x.bytes(), x.mutable_bytes(), x.size());
    return absl::OkStatus();
  }
  absl::StatusOr<Tensor> out = Tensor::Allocate(loop.result, x.shape());
  if (!out.ok()) return out.status();
  loop.row(x.bytes(), out->mutable_bytes(), x.size());
  x = *std::move(out);
  return absl::OkStatus();
}

// Widens the operands to the loop's dtype, and narrows a result of that dtype again.
template <typename Loop, typename... Tensors>
absl::Status RunWidened(const Loop& loop, Tensor& x, Tensors&... others) {
  const DType result = loop.result == loop.operand ? x.dtype() : loop.result;
  for (Tensor* const operand : {&x, &others...}) {
    MUSTER_ASSIGN_OR_RETURN(*operand, Cast(std::move(*operand), loop.operand));
  }
  MUSTER_RETURN_IF_ERROR(Run(loop, x, others...));
  MUSTER_ASSIGN_OR_RETURN(x, Cast(std::move(x), result));
  return absl::OkStatus();
}

// As Apply, with the result left in `x`. On a few elements, moving tensors costs more than the
// loop.
absl::Status Update(const UnaryOp& op, Tensor& x) {
  const UnaryOp::Loop* const loop = op.Find(x.dtype());
  if (loop == nullptr) return UnsupportedDType(x.dtype());
  return loop->operand == x.dtype() ? Run(*loop, x) : RunWidened(*loop, x);
}

absl::Status Update(const BinaryOp& op, Tensor& x, Tensor& y) {
  if (x.dtype() != y.dtype()) return ExpectSameDType(x, y);
  const BinaryOp::Loop* const loop = op.Find(x.dtype());
  if (loop == nullptr) return UnsupportedDType(x.dtype());
  if (!op.broadcasts) MUSTER_RETURN_IF_ERROR(ExpectSameShape(x, y));
  if (op.check != nullptr) MUSTER_RETURN_IF_ERROR(op.check(x, y));
  return loop->operand == x.dtype() ? Run(*loop, x, y) : RunWidened(*loop, x, y);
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
  MUSTER_RETURN_IF_ERROR(Update(op, x));
  return x;
}

absl::StatusOr<Tensor> Apply(const BinaryOp& op, Tensor x, Tensor y) {
  MUSTER_RETURN_IF_ERROR(Update(op, x, y));
  return x;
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
    ops.Add(std::string(name), op.signature,
            [op = &op](KernelContext& context) {
              Tensor x = context.TakeInput(0);
              MUSTER_RETURN_IF_ERROR(Update(*op, x));
              context.SetOutput(0, std::move(x));
              return absl::OkStatus();
            },
            {.duration = OpDuration::kBrief, .elementwise = true});
  }
  for (const auto& [name, op] : Table().binary) {
    ops.Add(std::string(name), op.signature,
            [op = &op](KernelContext& context) {
              Tensor x = context.TakeInput(0);
              Tensor y = context.TakeInput(1);
              MUSTER_RETURN_IF_ERROR(Update(*op, x, y));
              context.SetOutput(0, std::move(x));
              return absl::OkStatus();
            },
            {.duration = OpDuration::kBrief, .elementwise = true});
  }
}

}  // namespace muster::internal
