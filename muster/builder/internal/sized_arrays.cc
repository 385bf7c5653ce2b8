// The functions of array.h that take sizes known only at run time.
#include <algorithm>
#include <optional>

#include "muster/builder/array.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/shapes.h"
#include "muster/builder/math.h"

namespace muster {
namespace {

using internal::ConstantValue;
using internal::Emit;
using internal::FromWire;
using internal::RankOf;
using internal::SizeAt;

constexpr DType kInt32 = DType::kInt32;
constexpr int64_t kUnknown = PartialShape::kUnknown;

// The elements of an int32 vector of known length, as far as they are known while building.
using KnownNumbers = std::vector<std::optional<int64_t>>;

KnownNumbers FindKnown(const Expr& vector) {
  if (const Tensor* const value = ConstantValue(vector)) {
    return {value->values<int32_t>().begin(), value->values<int32_t>().end()};
  }
  KnownNumbers known(SizeAt(vector, 0));
  const internal::Operation& source = *internal::ExprState::Of(vector).wire.source;
  for (size_t i = 0; i < known.size() && !source.raw; ++i) {
    if (source.op == "Pack") {
      const Tensor* const value = ConstantValue(FromWire(source.inputs[i]));
      if (value != nullptr) known[i] = value->scalar<int32_t>();
    } else if (source.op == "Shape") {
      const int64_t size = source.inputs[0].type.shape().sizes()[static_cast<int>(i)];
      if (size != kUnknown) known[i] = size;
    }
  }
  return known;
}

// The sizes with -1 for each that is not known. Fails for a known one below `least`.
absl::StatusOr<Shape> StaticSizes(std::string_view op, const Sizes& sizes, int64_t least) {
  MUSTER_RETURN_IF_ERROR(sizes.vector().status());
  Shape shape;
  for (const std::optional<int64_t>& size : FindKnown(sizes.vector())) {
    if (size && *size < least) return InvalidArgument(op, ": a size cannot be ", *size);
    shape.push_back(size.value_or(kUnknown));
  }
  return shape;
}

bool IsConstant(const Sizes& sizes) { return ConstantValue(sizes.vector()) != nullptr; }

Expr AsInt32(const Expr& numbers) {
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor("Sizes", numbers, internal::kIndexDType));
  const Tensor* const value = ConstantValue(numbers);
  if (value == nullptr || numbers.dtype() == kInt32) return Cast(numbers, kInt32);
  // A Cast would hide the numbers from the result's type.
  const Expr narrow = internal::Int32Vector(value->values<int64_t>());
  MUSTER_RETURN_IF_ERROR(narrow.status());
  MUSTER_ASSIGN_OR_RETURN(const Tensor shaped, ConstantValue(narrow)->Reshaped(value->shape()));
  return Constant(shaped);
}

Expr PackScalars(const std::vector<Expr>& scalars) {
  std::vector<Expr> narrow;
  for (const Expr& scalar : scalars) {
    MUSTER_RETURN_IF_ERROR(narrow.emplace_back(AsInt32(scalar)).status());
    if (scalar.shape() != PartialShape()) {
      return InvalidArgument("Sizes: each in a list must be a scalar, not ", scalar.type());
    }
  }
  return internal::PackSizes(narrow);
}

Expr CheckedVector(const Expr& vector) {
  Expr narrow = AsInt32(vector);
  if (!narrow.ok()) return narrow;
  if (RankOf(narrow) == 1 && narrow.shape().fully_known() &&
      SizeAt(narrow, 0) <= Tensor::kMaxRank) {
    return narrow;
  }
  return InvalidArgument("Sizes: expected a vector whose length is a known rank, not ",
                         vector.type(), "; see EnsureShape");
}

Expr Random(std::string_view name, std::string_view op, const Sizes& sizes, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, StaticSizes(name, sizes, 0));
  const Type type = Type::Tensor(dtype, shape);
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves(name, type, internal::kFloatingDType));
  return Emit(op, {sizes.vector()}, {{"T", kInt32}, {"dtype", dtype}}, type,
              internal::Purity::kRandom);
}

}  // namespace

Sizes::Sizes(const std::vector<Expr>& scalars) : vector_(CheckedVector(PackScalars(scalars))) {}
Sizes::Sizes(const Expr& vector) : vector_(CheckedVector(vector)) {}

Expr Zeros(const Sizes& sizes, DType dtype) {
  return BroadcastTo(Zeros(Type::Tensor(dtype)), sizes);
}

template <typename>
Expr Reshape(const Expr& x, const Sizes& sizes) {
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor("Reshape", x, internal::kAnyDType));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, StaticSizes("Reshape", sizes, -1));
  if (IsConstant(sizes)) return Reshape(x, shape);
  if (std::ranges::count(FindKnown(sizes.vector()), std::optional(kUnknown)) > 1) {
    return InvalidArgument("Reshape: only one size may be -1");
  }
  return internal::EmitReshape(x, sizes.vector(), shape);
}

template <typename>
Expr BroadcastTo(const Expr& x, const Sizes& sizes) {
  MUSTER_RETURN_IF_ERROR(internal::CheckRanked("BroadcastTo", x, internal::kAnyDType));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, StaticSizes("BroadcastTo", sizes, 0));
  const std::optional<PartialShape> both = internal::BroadcastStatically(x.shape(), shape);
  const std::optional<PartialShape> result = both ? both->Merge(shape) : std::nullopt;
  if (!result) {
    return InvalidArgument("BroadcastTo: ", x.type(), " does not broadcast to ",
                           PartialShape(shape));
  }
  // It is written even if the types agree, so that the sizes are checked.
  return Emit("BroadcastTo", {x, sizes.vector()}, {{"T", x.dtype()}, {"Tidx", kInt32}},
              Type::Tensor(x.dtype(), *result));
}

template <typename>
Expr Slice(const Expr& x, const Sizes& begin, const Sizes& sizes) {
  MUSTER_RETURN_IF_ERROR(internal::CheckRanked("Slice", x, internal::kAnyDType));
  MUSTER_ASSIGN_OR_RETURN(const Shape corner, StaticSizes("Slice", begin, 0));
  MUSTER_ASSIGN_OR_RETURN(Shape shape, StaticSizes("Slice", sizes, -1));
  if (IsConstant(begin) && IsConstant(sizes)) return Slice(x, corner, shape);
  if (corner.rank() != RankOf(x) || shape.rank() != RankOf(x)) {
    return InvalidArgument("Slice: ", x.type(), " needs a start and a size for each axis, not ",
                           corner.rank(), " and ", shape.rank());
  }
  const KnownNumbers known = FindKnown(sizes.vector());
  for (int axis = 0; axis < RankOf(x); ++axis) {
    if (SizeAt(x, axis) == kUnknown) continue;
    const int64_t room = SizeAt(x, axis) - std::max<int64_t>(corner[axis], 0);
    if (room < 0 || shape[axis] > room) {
      return InvalidArgument("Slice: the block is not within axis ", axis, " of ", x.type());
    }
    if (known[axis] == kUnknown && corner[axis] != kUnknown) shape[axis] = room;
  }
  return internal::EmitSlice(x, begin.vector(), sizes.vector(), shape);
}

template Expr Reshape<>(const Expr&, const Sizes&);
template Expr BroadcastTo<>(const Expr&, const Sizes&);
template Expr Slice<>(const Expr&, const Sizes&, const Sizes&);

Expr RandomUniform(const Sizes& sizes, DType dtype) {
  return Random("RandomUniform", "RandomUniform", sizes, dtype);
}

Expr RandomNormal(const Sizes& sizes, DType dtype) {
  return Random("RandomNormal", "RandomStandardNormal", sizes, dtype);
}

}  // namespace muster
