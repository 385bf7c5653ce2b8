// The one strided loop behind all broadcasting.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/types/shape.h"

namespace muster::internal {

// The shape that both stretch to by NumPy's rule, or INVALID_ARGUMENT naming them.
absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);

// Walks a dense array of shape `full`, in order, beside up to three dense operands that stretch to
// it. Axes are merged where they can be, so that rows are as long as possible.
class BroadcastLoop {
 public:
  static constexpr int kMaxOperands = 3;
  using Offsets = std::array<int64_t, kMaxOperands>;

  // Each operand's shape must broadcast to `full`.
  BroadcastLoop(const Shape& full, std::initializer_list<const Shape*> operands);

  int64_t row_length() const { return axes_.back().size; }

  // Along a row: 1 if the operand advances, or 0 if it repeats one element.
  int64_t step(int operand) const { return axes_.back().strides[operand]; }

  // Gives each row's first element in the full array, and in each operand. An empty array has none.
  void ForEachRow(absl::FunctionRef<void(int64_t, const Offsets&)> row) const;

 private:
  struct Axis {
    int64_t size;
    Offsets strides;
  };
  absl::InlinedVector<Axis, 4> axes_;  // Never empty.
  int64_t size_ = 1;
};

}  // namespace muster::internal
