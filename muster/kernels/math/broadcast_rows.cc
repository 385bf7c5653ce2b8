#include "muster/kernels/math/broadcast_rows.h"

#include <optional>
#include <utility>

#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/internal/broadcast.h"

namespace muster::internal {
namespace {

// On a shorter row, starting the loop costs more than running it.
constexpr int64_t kLongRow = 128;
// Stretching an operand pays only if it is then read this many times.
constexpr int64_t kFewestReads = 4;

void RunRows(const BinaryOp::Loop& loop, const BroadcastLoop& rows, const std::byte* x,
             const std::byte* y, std::byte* out) {
  rows.ForEachRow(
      [=, row = loop.row, x_step = rows.step(0), y_step = rows.step(1), length = rows.row_length(),
       operand_size = ElementSize(loop.operand),
       result_size = ElementSize(loop.result)](int64_t first, const BroadcastLoop::Offsets& at) {
        row(x + at[0] * operand_size, x_step, y + at[1] * operand_size, y_step,
            out + first * result_size, length);
      });
}

// Normalisation layers apply a few values, one a channel or group, to a large tensor, which makes
// for very short rows. Repeating those values over the innermost axes gives long ones.
struct Stretch {
  Shape full;       // With one axis split in two, so that those innermost axes are just enough.
  Shape small;      // Split alike.
  Shape stretched;  // `small`, with the innermost axes of `full`.
};

std::optional<Stretch> PlanStretch(Shape full, int64_t size, Shape small) {
  if (size < kLongRow * kFewestReads) return std::nullopt;
  small.insert(small.begin(), full.rank() - small.rank(), 1);
  int axis = full.rank() - 1;
  int64_t inner = 1;
  for (; inner * full[axis] < kLongRow; --axis) inner *= full[axis];
  int64_t part = (kLongRow + inner - 1) / inner;
  while (part < kLongRow && full[axis] % part != 0) ++part;
  if (full[axis] % part != 0) return std::nullopt;
  for (Shape* const shape : {&full, &small}) {
    const int64_t split_off = (*shape)[axis] == 1 ? 1 : part;
    (*shape)[axis] /= split_off;
    shape->insert(shape->begin() + axis + 1, split_off);
  }
  Shape stretched = small.Axes(0, axis + 1);
  stretched.insert(stretched.end(), full.begin() + axis + 1, full.end());
  if (stretched.ElementCount() > size / kFewestReads || full.rank() > Tensor::kMaxRank) {
    return std::nullopt;
  }
  return Stretch{std::move(full), std::move(small), std::move(stretched)};
}

}  // namespace

absl::Status RunBroadcast(const BinaryOp::Loop& loop, const Tensor& x, const Tensor& y,
                          const Shape& shape, std::byte* out) {
  const BroadcastLoop rows(shape, {&x.shape(), &y.shape()});
  const bool x_is_small = x.size() < y.size();
  const Tensor& small = x_is_small ? x : y;
  const Tensor& large = x_is_small ? y : x;
  const std::optional<Stretch> plan = rows.row_length() < kLongRow / 2 && large.shape() == shape
                                          ? PlanStretch(shape, large.size(), small.shape())
                                          : std::nullopt;
  if (!plan) {
    RunRows(loop, rows, x.bytes(), y.bytes(), out);
    return absl::OkStatus();
  }
  MUSTER_ASSIGN_OR_RETURN(const Layout layout, StretchedLayout(plan->small, plan->stretched));
  MUSTER_ASSIGN_OR_RETURN(const Tensor stretched,
                          ReadBox(plan->stretched, small, layout, plan->stretched));
  if (x_is_small) {
    RunRows(loop, {plan->full, {&plan->stretched, &plan->full}}, stretched.bytes(), y.bytes(), out);
  } else {
    RunRows(loop, {plan->full, {&plan->full, &plan->stretched}}, x.bytes(), stretched.bytes(), out);
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
