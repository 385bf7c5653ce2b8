#include "muster/kernels/array/strided_copy.h"

#include <algorithm>
#include <array>
#include <string>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/products/transpose.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t from = 1;  // The strides in the source and the target.
  int64_t to = 1;
};
using Axes = absl::InlinedVector<Axis, 8>;

// Innermost first, without those of size 1, merged where both sides allow, and at least two.
Axes MergeAxes(const Shape& box, const Layout& from, const Layout& to) {
  Axes axes;
  for (int i = box.rank() - 1; i >= 0; --i) {
    if (box[i] == 1) continue;
    const Axis axis{box[i], from.strides[i], to.strides[i]};
    if (!axes.empty() && axis.from == axes.back().from * axes.back().size &&
        axis.to == axes.back().to * axes.back().size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.emplace_back();
  return axes;
}

template <typename T>
void CopyPlaneOf(const std::byte* source, std::byte* target, Axis rows, Axis columns) {
  const T* const in = reinterpret_cast<const T*>(source);
  T* const out = reinterpret_cast<T*>(target);
  if (columns.to == 1 && columns.from == 1) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::copy_n(in + r * rows.from, columns.size, out + r * rows.to);
    }
    return;
  }
  if (columns.to == 1 && columns.from == 0) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::fill_n(out + r * rows.to, columns.size, T(in[r * rows.from]));
    }
    return;
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    // At these sizes it moves only whole vectors, with memcpy, so any element of four bytes will
    // do.
    if (columns.to == 1 && rows.from == 1 && rows.size >= 4 && columns.size >= 4) {
      return TransposeMatrix(columns.size, rows.size, reinterpret_cast<const float*>(source),
                             {columns.from}, reinterpret_cast<float*>(target), {rows.to});
    }
  }
  // In strips, so that a transpose uses each cache line whole before it is evicted.
  constexpr int64_t kStrip = 16;
  for (int64_t first = 0; first < columns.size; first += kStrip) {
    const int64_t last = std::min(first + kStrip, columns.size);
    for (int64_t r = 0; r < rows.size; ++r) {
      for (int64_t c = first; c < last; ++c) {
        out[r * rows.to + c * columns.to] = in[r * rows.from + c * columns.from];
      }
    }
  }
}

auto PlaneCopier(DType dtype) {
  if (dtype == DType::kString) return CopyPlaneOf<std::string>;
  switch (ElementSize(dtype)) {
    case 1:
      return CopyPlaneOf<std::array<std::byte, 1>>;
    case 2:
      return CopyPlaneOf<std::array<std::byte, 2>>;
    case 4:
      return CopyPlaneOf<std::array<std::byte, 4>>;
    case 8:
      return CopyPlaneOf<std::array<std::byte, 8>>;
    default:
      return CopyPlaneOf<std::array<std::byte, 16>>;
  }
}

// No axis is empty.
void CopyAxes(const Axes& axes, const Tensor& source, int64_t from, Tensor& target, int64_t to) {
  const auto copy_plane = PlaneCopier(source.dtype());
  const auto element_size = static_cast<int64_t>(ElementSize(source.dtype()));
  Integers index(axes.size());
  for (size_t a = 0; a < axes.size();) {
    copy_plane(source.bytes() + from * element_size, target.mutable_bytes() + to * element_size,
               axes[1], axes[0]);
    for (a = 2; a < axes.size(); ++a) {
      const int64_t move = index[a] + 1 == axes[a].size ? -index[a] : 1;
      index[a] += move;
      from += move * axes[a].from;
      to += move * axes[a].to;
      if (move == 1) break;
    }
  }
}

}  // namespace

Layout DenseLayout(const Shape& shape) {
  Layout layout{0, Integers(shape.size())};
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

absl::StatusOr<Layout> StretchedLayout(const Shape& shape, const Shape& box) {
  const int added = box.rank() - shape.rank();
  const auto stretches = [](int64_t size, int64_t full) { return size == full || size == 1; };
  if (added < 0 || !std::equal(shape.begin(), shape.end(), box.begin() + added, stretches)) {
    return InvalidArgument("cannot broadcast the shape ", shape, " to ", box);
  }
  Layout layout = DenseLayout(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) layout.strides[axis] = 0;
  }
  layout.strides.insert(layout.strides.begin(), added, 0);
  return layout;
}

void CopyBox(const Shape& box, const Tensor& source, const Layout& from, Tensor& target,
             const Layout& to) {
  if (std::ranges::find(box, 0) != box.end()) return;
  CopyAxes(MergeAxes(box, from, to), source, from.offset, target, to.offset);
}

absl::StatusOr<Tensor> ReadBox(const Shape& box, const Tensor& source, const Layout& from,
                               Shape shape) {
  if (shape.ElementCount().value_or(0) == 0) {
    return Tensor::Allocate(source.dtype(), std::move(shape));
  }
  const Axes axes = MergeAxes(box, from, DenseLayout(box));
  // A small part is copied, so that it does not keep the whole alive.
  const int64_t run = axes[0].size;
  if (axes[1].size == 1 && axes[0].from == 1 && run > source.size() / 2) {
    if (run == source.size()) return source.Reshaped(std::move(shape));
    MUSTER_ASSIGN_OR_RETURN(const Tensor flat, source.Reshaped({source.size()}));
    return flat.Rows(from.offset, run).Reshaped(std::move(shape));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(source.dtype(), std::move(shape)));
  CopyAxes(axes, source, from.offset, out, 0);
  return out;
}

void CopyAlongAxis(int axis, const Tensor& source, int64_t from, int64_t count, Tensor& target,
                   int64_t to) {
  if (source.size() == 0 || count == 0) return;
  const int64_t inner = CountFrom(source.shape(), axis + 1);
  const Axis rows{CountOf(source.shape(), 0, axis), source.dim(axis) * inner,
                  target.dim(axis) * inner};
  CopyAxes({Axis{count * inner}, rows}, source, from * inner, target, to * inner);
}

absl::StatusOr<Tensor> Transpose(const Tensor& input, std::span<const int64_t> order) {
  const Layout dense = DenseLayout(input.shape());
  Shape shape;
  Layout permuted;
  for (const int64_t axis : order) {
    shape.push_back(input.shape()[axis]);
    permuted.strides.push_back(dense.strides[axis]);
  }
  return ReadBox(shape, input, permuted, shape);
}

absl::StatusOr<Tensor> Filled(Shape shape, const Tensor& value) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(value.dtype(), std::move(shape)));
  RepeatElement(value, 0, out.size(), out, 0);
  return out;
}

}  // namespace muster::internal
