// Choosing each element from one of two tensors.
#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/math/math_ops.h"
#include "muster/kernels/math/vector_width.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

// One side of a choice along a row. Its step is 1, or 0 if it repeats one element.
struct Branch {
  const std::byte* first;
  int64_t step;
};

using SelectRow = void (*)(const bool* condition, Branch then, Branch otherwise, std::byte* out,
                           int64_t count);

template <typename T>
void SelectAny(const bool* condition, Branch then, Branch otherwise, std::byte* out,
               int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Branch& chosen = condition[i] ? then : otherwise;
    reinterpret_cast<T*>(out)[i] = reinterpret_cast<const T*>(chosen.first)[i * chosen.step];
  }
}

// Dropout masks are random, so for elements of four bytes there must be no branch to mispredict.
void SelectWords(const bool* condition, Branch then, Branch otherwise, std::byte* out,
                 int64_t count) {
  using Word [[gnu::may_alias]] = uint32_t;
  const auto* const flags = reinterpret_cast<const uint8_t*>(condition);
  const auto* const a = reinterpret_cast<const Word*>(then.first);
  const auto* const b = reinterpret_cast<const Word*>(otherwise.first);
  const auto blend = [=](int64_t a_step, int64_t b_step) {
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t mask = -uint32_t{flags[i]};
      reinterpret_cast<Word*>(out)[i] = (a[i * a_step] & mask) | (b[i * b_step] & ~mask);
    }
  };
  if (then.step == 0) {
    otherwise.step == 0 ? blend(0, 0) : blend(0, 1);
  } else {
    otherwise.step == 0 ? blend(1, 0) : blend(1, 1);
  }
}

SelectRow RowFor(DType dtype) {
  if (dtype == DType::kString) return SelectAny<std::string>;
  switch (ElementSize(dtype)) {
    case 1:
      return SelectAny<std::byte>;
    case 2:
      return SelectAny<std::array<std::byte, 2>>;
    case 4:
      return Widest<&SelectWords>();
    case 8:
      return SelectAny<std::array<std::byte, 8>>;
    default:
      return SelectAny<std::array<std::byte, 16>>;
  }
}

// `condition_shape` is the condition's shape, as it is to be broadcast.
absl::Status Select(KernelContext& context, const Shape& condition_shape) {
  const Tensor& condition = context.input(0);
  const Tensor& then = context.input(1);
  const Tensor& otherwise = context.input(2);
  MUSTER_RETURN_IF_ERROR(ExpectDType(condition, DType::kBool, "the condition"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(then, otherwise));
  const bool* const flags = condition.data<bool>();
  if (condition_shape.empty() && then.shape() == otherwise.shape()) {
    context.SetOutput(0, context.TakeInput(*flags ? 1 : 2));
    return absl::OkStatus();
  }
  MUSTER_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(then.shape(), otherwise.shape()));
  MUSTER_ASSIGN_OR_RETURN(shape, BroadcastShapes(condition_shape, shape));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(then.dtype(), shape));
  const SelectRow row = RowFor(out.dtype());
  const size_t size = ElementSize(out.dtype());
  const BroadcastLoop rows(shape, {&condition_shape, &then.shape(), &otherwise.shape()});
  rows.ForEachRow([&](int64_t first, const BroadcastLoop::Offsets& at) {
    if (rows.step(0) != 0) {
      row(flags + at[0], {then.bytes() + at[1] * size, rows.step(1)},
          {otherwise.bytes() + at[2] * size, rows.step(2)}, out.mutable_bytes() + first * size,
          rows.row_length());
      return;
    }
    const int side = flags[at[0]] ? 1 : 2;
    const auto write = rows.step(side) != 0 ? CopyElements : RepeatElement;
    write(context.input(side), at[side], rows.row_length(), out, first);
  });
  context.SetOutput(0, std::move(out));
  return absl::OkStatus();
}

// The first version does not broadcast, but a vector of conditions chooses whole rows.
absl::Status SelectV1(KernelContext& context) {
  const Tensor& condition = context.input(0);
  const Tensor& then = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(then, context.input(2)));
  Shape shape = condition.shape();
  if (shape.rank() == 1 && then.rank() > 1 && shape[0] == then.dim(0)) {
    shape.resize(then.rank(), 1);
  } else if (!shape.empty() && shape != then.shape()) {
    return InvalidArgument("a condition of shape ", shape, " cannot choose among values of shape ",
                           then.shape());
  }
  return Select(context, shape);
}

}  // namespace

void AddSelectOps(OpTable& ops) {
  ops.Add("Select", "condition, t, e -> output", SelectV1);
  ops.Add("SelectV2", "condition, t, e -> output",
          [](KernelContext& context) { return Select(context, context.input(0).shape()); },
          {.duration = OpDuration::kBrief, .elementwise = true});
}

}  // namespace muster::internal
