#include "muster/builder/internal/shapes.h"

#include <functional>

#include "muster/builder/array.h"
#include "muster/builder/internal/operands.h"

namespace muster::internal {
namespace {

std::optional<int64_t> KnownSize(const Expr& size) {
  const Tensor* const value = ConstantValue(size);
  return value != nullptr ? std::optional<int64_t>(value->scalar<int32_t>()) : std::nullopt;
}

template <typename Combine>
Expr CombineSizes(const Expr& a, const Expr& b, Combine combine) {
  const std::optional<int64_t> left = KnownSize(a);
  const std::optional<int64_t> right = KnownSize(b);
  if (!left || !right) return combine(a, b);
  return Constant(static_cast<double>(combine(*left, *right)), DType::kInt32);
}

}  // namespace

Expr AddSizes(const Expr& a, const Expr& b) {
  return KnownSize(a) == 0 ? b : CombineSizes(a, b, std::plus());
}
Expr SubtractSizes(const Expr& a, const Expr& b) {
  return KnownSize(b) == 0 ? a : CombineSizes(a, b, std::minus());
}
Expr MultiplySizes(const Expr& a, const Expr& b) {
  return KnownSize(a) == 1 ? b : CombineSizes(a, b, std::multiplies());
}

Expr PackSizes(const std::vector<Expr>& sizes) {
  Shape known;
  for (const Expr& size : sizes) {
    const std::optional<int64_t> value = KnownSize(size);
    if (!value) return Stack(sizes);
    known.push_back(*value);
  }
  return Int32Vector(known);
}

Expr EmitReshape(const Expr& x, const Expr& sizes, const PartialShape& result) {
  if (result.fully_known() && result == x.shape()) return x;
  return Emit("Reshape", {x, sizes}, {{"T", x.dtype()}, {"Tshape", DType::kInt32}},
              Type::Tensor(x.dtype(), result));
}

Expr EmitBroadcast(const Expr& x, const Expr& sizes, const PartialShape& result) {
  if (result.fully_known() && result == x.shape()) return x;
  return Emit("BroadcastTo", {x, sizes}, {{"T", x.dtype()}, {"Tidx", DType::kInt32}},
              Type::Tensor(x.dtype(), result));
}

Expr EmitSlice(const Expr& x, const Expr& begin, const Expr& sizes, const PartialShape& result) {
  return Emit("Slice", {x, begin, sizes}, {{"T", x.dtype()}, {"Index", DType::kInt32}},
              Type::Tensor(x.dtype(), result));
}

Expr EmitPad(const Expr& x, const std::vector<Expr>& widths, const PartialShape& result) {
  const Shape matrix{std::ssize(widths) / 2, 2};
  Expr paddings = PackSizes(widths);
  if (const Tensor* const known = ConstantValue(paddings)) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor reshaped, known->Reshaped(matrix));
    paddings = Constant(reshaped);
  }
  return Emit("Pad", {x, Reshape(paddings, matrix)},
              {{"T", x.dtype()}, {"Tpaddings", DType::kInt32}}, Type::Tensor(x.dtype(), result));
}

Expr Filled(const Type& type, const std::function<Expr(DType)>& scalar) {
  std::vector<Expr> leaves;
  for (const Type& leaf : type.Leaves()) {
    const Shape& sizes = leaf.shape().sizes();
    const Expr element = scalar(leaf.dtype());
    leaves.push_back(sizes.empty()
                         ? element
                         : Emit("Fill", {Constant(Tensor::Vector<int64_t>(sizes)), element},
                                {{"T", leaf.dtype()}, {"index_type", DType::kInt64}}, leaf));
  }
  return FromLeaves(type, leaves);
}

}  // namespace muster::internal
