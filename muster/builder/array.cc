#include "muster/builder/array.h"

#include <algorithm>
#include <numeric>

#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/shapes.h"

namespace muster {
namespace {

using internal::CheckRanked;
using internal::CheckTensor;
using internal::Emit;
using internal::Int32Vector;
using internal::kAnyDType;
using internal::RankOf;
using internal::ResolveAxis;
using internal::SizeAt;

constexpr int64_t kUnknown = PartialShape::kUnknown;
constexpr DType kInt32 = DType::kInt32;

bool IsInt32(int64_t number) { return std::in_range<int32_t>(number); }

// Fails unless there is a number for each axis of `x`, and each is an int32 of at least `least`.
absl::Status CheckPerAxis(std::string_view op, const Expr& x, const Shape& numbers, int64_t least) {
  MUSTER_RETURN_IF_ERROR(CheckRanked(op, x, kAnyDType));
  const auto fits = [&](int64_t number) { return number >= least && IsInt32(number); };
  if (numbers.rank() == RankOf(x) && std::ranges::all_of(numbers, fits)) return absl::OkStatus();
  return InvalidArgument(op, ": ", x.type(), " needs a number of ", least,
                         " or more for each axis, not ", numbers);
}

// The parts, with plain numbers in the dtype of the first that is not one.
absl::StatusOr<std::vector<Expr>> OfOneDType(std::string_view op, std::vector<Expr> parts) {
  if (parts.empty()) return InvalidArgument(op, ": there are no tensors to join");
  const auto typed =
      std::ranges::find_if(parts, [](const Expr& x) { return !internal::ExprState::Of(x).number; });
  const Expr model = typed != parts.end() ? *typed : internal::Retype(parts[0], parts[0].type());
  for (Expr& part : parts) {
    MUSTER_RETURN_IF_ERROR(CheckRanked(op, part, kAnyDType));
    MUSTER_ASSIGN_OR_RETURN(const auto both, internal::MatchOperands(op, model, part, kAnyDType));
    part = both.second;
  }
  return parts;
}

// The sizes that the parts share. Along `free_axis`, they are added up instead.
absl::StatusOr<Shape> JoinSizes(std::string_view op, const std::vector<Expr>& parts,
                                int free_axis) {
  Shape sizes = parts[0].shape().sizes();
  for (const Expr& part : std::span(parts).subspan(1)) {
    if (RankOf(part) != sizes.rank()) {
      return internal::CannotCombine(op, parts[0], part, "the ranks differ");
    }
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      const int64_t size = SizeAt(part, axis);
      std::optional<int64_t> joined = internal::MergeSizes(sizes[axis], size);
      if (axis == free_axis) {
        const bool known = std::min(size, sizes[axis]) >= 0 && IsInt32(std::max(size, sizes[axis]));
        joined = known ? sizes[axis] + size : kUnknown;
      }
      if (!joined) return internal::CannotCombine(op, parts[0], part, "the sizes differ");
      sizes[axis] = *joined;
    }
  }
  return sizes;
}

Expr Random(std::string_view name, std::string_view op, const Type& type) {
  MUSTER_RETURN_IF_ERROR(internal::CheckKnownLeaves(name, type, internal::kFloatingDType));
  std::vector<Expr> leaves;
  for (const Type& leaf : type.Leaves()) {
    leaves.push_back(Emit(op, {Int32Vector(leaf.shape().sizes())},
                          {{"T", kInt32}, {"dtype", leaf.dtype()}}, leaf,
                          internal::Purity::kRandom));
  }
  return internal::FromLeaves(type, leaves);
}

}  // namespace

Expr ShapeOf(const Expr& x) {
  MUSTER_RETURN_IF_ERROR(CheckTensor("ShapeOf", x, kAnyDType));
  if (x.shape().fully_known()) return Int32Vector(x.shape().sizes());
  return Emit("Shape", {x}, {{"T", x.dtype()}, {"out_type", kInt32}},
              Type::Tensor(kInt32, {x.shape().has_rank() ? RankOf(x) : kUnknown}));
}

Expr SizeAlong(const Expr& x, int axis) {
  MUSTER_RETURN_IF_ERROR(CheckRanked("SizeAlong", x, kAnyDType));
  MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("SizeAlong", x, axis, RankOf(x)));
  if (SizeAt(x, axis) != kUnknown) return Constant(static_cast<double>(SizeAt(x, axis)), kInt32);
  return RankOf(x) == 1 ? ElementCount(x) : Gather(ShapeOf(x), axis);
}

Expr ElementCount(const Expr& x) {
  MUSTER_RETURN_IF_ERROR(CheckTensor("ElementCount", x, kAnyDType));
  const std::optional<int64_t> count = x.shape().sizes().ElementCount();
  if (x.shape().has_rank() && count) return Constant(static_cast<double>(*count), kInt32);
  return Emit("Size", {x}, {{"T", x.dtype()}, {"out_type", kInt32}}, Type::Tensor(kInt32));
}

Expr EnsureShape(const Expr& x, const PartialShape& shape) {
  MUSTER_RETURN_IF_ERROR(CheckTensor("EnsureShape", x, kAnyDType));
  const std::optional<PartialShape> merged = x.shape().Merge(shape);
  if (!merged) return InvalidArgument("EnsureShape: ", x.type(), " cannot have the shape ", shape);
  if (*merged == x.shape()) return x;
  return Emit("EnsureShape", {x}, {{"T", x.dtype()}, {"shape", shape}},
              Type::Tensor(x.dtype(), *merged));
}

Expr Zeros(const Type& type) {
  MUSTER_RETURN_IF_ERROR(internal::CheckKnownLeaves("Zeros", type, kAnyDType));
  return internal::Filled(type, [](DType dtype) -> Expr {
    MUSTER_ASSIGN_OR_RETURN(const Tensor zero, Tensor::Zeros(dtype, {}));
    return Constant(zero);
  });
}

Expr ZerosLike(const Expr& x) {
  return MapLeaves(x, [](const Expr& leaf) {
    if (leaf.shape().fully_known()) return Zeros(leaf.type());
    return internal::EmitUnary("ZerosLike", "ZerosLike", leaf, kAnyDType);
  });
}

Expr Range(const Expr& start, const Expr& limit) {
  MUSTER_ASSIGN_OR_RETURN(const auto ends,
                          internal::MatchOperands("Range", start, limit, internal::kIndexDType));
  if (start.shape() != PartialShape() || limit.shape() != PartialShape()) {
    return internal::CannotCombine("Range", start, limit, "both must be scalars");
  }
  const DType dtype = ends.first.dtype();
  const Tensor* const first = internal::ConstantValue(ends.first);
  const Tensor* const last = internal::ConstantValue(ends.second);
  const bool known = dtype == kInt32 && first != nullptr && last != nullptr;
  const int64_t count =
      known ? int64_t{last->scalar<int32_t>()} - first->scalar<int32_t>() : kUnknown;
  return Emit("Range", {ends.first, ends.second, Constant(1, dtype)}, {{"Tidx", dtype}},
              Type::Tensor(dtype, {count}));
}

Expr OneHot(const Expr& indices, int depth, DType dtype) {
  constexpr internal::DTypeClass kLabels{
      "uint8, int32 or int64",
      [](DType d) { return d == DType::kUInt8 || internal::kIndexDType.contains(d); }};
  MUSTER_RETURN_IF_ERROR(CheckRanked("OneHot", indices, kLabels));
  if (depth < 0) return InvalidArgument("OneHot: the depth is ", depth);
  Shape sizes = indices.shape().sizes();
  sizes.push_back(depth);
  return Emit("OneHot", {indices, depth, Constant(1, dtype), Constant(0, dtype)},
              {{"T", dtype}, {"TI", indices.dtype()}, {"axis", -1}}, Type::Tensor(dtype, sizes));
}

Expr Reshape(const Expr& x, const Shape& shape) {
  MUSTER_RETURN_IF_ERROR(CheckTensor("Reshape", x, kAnyDType));
  Shape sizes = shape;
  auto* const open = std::ranges::find(sizes, kUnknown);
  if (open != sizes.end()) *open = 1;
  const std::optional<int64_t> given = sizes.ElementCount();
  const std::optional<int64_t> count =
      x.shape().has_rank() ? x.shape().sizes().ElementCount() : std::nullopt;
  const bool fits = open == sizes.end() ? given && count.value_or(*given) == *given
                                        : given > 0 && count.value_or(0) % *given == 0;
  if (!fits) return InvalidArgument("Reshape: ", x.type(), " cannot have the shape ", shape);
  if (open != sizes.end()) *open = count ? *count / *given : kUnknown;
  return internal::EmitReshape(x, Int32Vector(sizes), sizes);
}

Expr BroadcastTo(const Expr& x, const Shape& shape) {
  MUSTER_RETURN_IF_ERROR(CheckRanked("BroadcastTo", x, kAnyDType));
  const auto both = internal::BroadcastStatically(x.shape(), shape);
  if (!shape.ElementCount() || !both || !both->Accepts(shape)) {
    return InvalidArgument("BroadcastTo: ", x.type(), " does not broadcast to ", shape);
  }
  return internal::EmitBroadcast(x, Int32Vector(shape), shape);
}

Expr ExpandDims(const Expr& x, int axis) {
  MUSTER_RETURN_IF_ERROR(CheckRanked("ExpandDims", x, kAnyDType));
  MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("ExpandDims", x, axis, RankOf(x) + 1));
  Shape sizes = x.shape().sizes();
  sizes.insert(sizes.begin() + axis, 1);
  return Emit("ExpandDims", {x, axis}, {{"T", x.dtype()}, {"Tdim", kInt32}},
              Type::Tensor(x.dtype(), sizes));
}

Expr Squeeze(const Expr& x, int axis) {
  MUSTER_RETURN_IF_ERROR(CheckRanked("Squeeze", x, kAnyDType));
  MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("Squeeze", x, axis, RankOf(x)));
  if (!internal::MergeSizes(SizeAt(x, axis), 1)) {
    return InvalidArgument("Squeeze: axis ", axis, " of ", x.type(), " does not have size 1");
  }
  Shape sizes = x.shape().sizes();
  sizes.erase(sizes.begin() + axis);
  return Emit("Squeeze", {x}, {{"T", x.dtype()}, {"squeeze_dims", std::vector{axis}}},
              Type::Tensor(x.dtype(), sizes));
}

Expr Transpose(const Expr& x, std::vector<int> order) {
  MUSTER_RETURN_IF_ERROR(CheckRanked("Transpose", x, kAnyDType));
  std::vector<int> axes(RankOf(x));
  std::iota(axes.begin(), axes.end(), 0);
  if (order.empty()) order.assign(axes.rbegin(), axes.rend());
  for (int& axis : order) {
    MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("Transpose", x, axis, RankOf(x)));
  }
  if (!std::ranges::is_permutation(order, axes)) {
    return InvalidArgument("Transpose: [", Join(order, ","), "] is no order of the axes of ",
                           x.type());
  }
  if (order == axes) return x;
  Shape sizes;
  for (const int axis : order) sizes.push_back(SizeAt(x, axis));
  return Emit("Transpose", {x, Constant(Tensor::Vector<int32_t>(order))},
              {{"T", x.dtype()}, {"Tperm", kInt32}}, Type::Tensor(x.dtype(), sizes));
}

Expr Concatenate(const std::vector<Expr>& parts, int axis) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Expr> inputs, OfOneDType("Concatenate", parts));
  MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("Concatenate", inputs[0], axis, RankOf(inputs[0])));
  MUSTER_ASSIGN_OR_RETURN(const Shape sizes, JoinSizes("Concatenate", inputs, axis));
  if (inputs.size() == 1) return inputs[0];
  const DType dtype = inputs[0].dtype();
  inputs.emplace_back(axis);
  return Emit("ConcatV2", inputs, {{"T", dtype}, {"N", std::ssize(parts)}, {"Tidx", kInt32}},
              Type::Tensor(dtype, sizes));
}

Expr Stack(const std::vector<Expr>& parts, int axis) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Expr> inputs, OfOneDType("Stack", parts));
  MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("Stack", inputs[0], axis, RankOf(inputs[0]) + 1));
  MUSTER_ASSIGN_OR_RETURN(Shape sizes, JoinSizes("Stack", inputs, /*free_axis=*/-1));
  sizes.insert(sizes.begin() + axis, std::ssize(parts));
  const DType dtype = inputs[0].dtype();
  return Emit("Pack", inputs, {{"T", dtype}, {"N", std::ssize(parts)}, {"axis", axis}},
              Type::Tensor(dtype, sizes));
}

Expr Slice(const Expr& x, const Shape& begin, const Shape& sizes) {
  MUSTER_RETURN_IF_ERROR(CheckPerAxis("Slice", x, begin, 0));
  MUSTER_RETURN_IF_ERROR(CheckPerAxis("Slice", x, sizes, -1));
  Shape result = sizes;
  for (int axis = 0; axis < RankOf(x); ++axis) {
    if (SizeAt(x, axis) == kUnknown) continue;
    const int64_t room = SizeAt(x, axis) - begin[axis];
    if (room < 0 || sizes[axis] > room) {
      return InvalidArgument("Slice: a block of ", sizes, " at ", begin, " is not within ",
                             x.type());
    }
    if (sizes[axis] == kUnknown) result[axis] = room;
  }
  return internal::EmitSlice(x, Int32Vector(begin), Int32Vector(sizes), result);
}

Expr Gather(const Expr& x, const Expr& indices, int axis) {
  MUSTER_RETURN_IF_ERROR(CheckRanked("Gather", x, kAnyDType));
  MUSTER_RETURN_IF_ERROR(CheckRanked("Gather", indices, internal::kIndexDType));
  MUSTER_ASSIGN_OR_RETURN(axis, ResolveAxis("Gather", x, axis, RankOf(x)));
  Shape sizes = x.shape().sizes();
  const Shape& inner = indices.shape().sizes();
  sizes.insert(sizes.erase(sizes.begin() + axis), inner.begin(), inner.end());
  return Emit("GatherV2", {x, indices, axis},
              {{"Tparams", x.dtype()}, {"Tindices", indices.dtype()}, {"Taxis", kInt32}},
              Type::Tensor(x.dtype(), sizes));
}

Expr Pad(const Expr& x, const std::vector<std::pair<int64_t, int64_t>>& widths) {
  Shape before;
  Shape after;
  for (const auto& width : widths) {
    before.push_back(width.first);
    after.push_back(width.second);
  }
  MUSTER_RETURN_IF_ERROR(CheckPerAxis("Pad", x, before, 0));
  MUSTER_RETURN_IF_ERROR(CheckPerAxis("Pad", x, after, 0));
  Shape sizes = x.shape().sizes();
  std::vector<Expr> flat;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const bool known = sizes[axis] != kUnknown && IsInt32(sizes[axis]);
    sizes[axis] = known ? before[axis] + sizes[axis] + after[axis] : kUnknown;
    flat.insert(flat.end(), {static_cast<int>(before[axis]), static_cast<int>(after[axis])});
  }
  return internal::EmitPad(x, flat, sizes);
}

Expr Tile(const Expr& x, const Shape& times) {
  MUSTER_RETURN_IF_ERROR(CheckPerAxis("Tile", x, times, 0));
  Shape sizes = x.shape().sizes();
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    sizes[axis] = Shape{sizes[axis], times[axis]}.ElementCount().value_or(kUnknown);
  }
  return Emit("Tile", {x, Int32Vector(times)}, {{"T", x.dtype()}, {"Tmultiples", kInt32}},
              Type::Tensor(x.dtype(), sizes));
}

Expr RandomUniform(const Type& type) { return Random("RandomUniform", "RandomUniform", type); }
Expr RandomNormal(const Type& type) { return Random("RandomNormal", "RandomStandardNormal", type); }

}  // namespace muster
