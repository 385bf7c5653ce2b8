// Python's slicing, as StridedSlice and its kin encode it.
#pragma once

#include <cstdint>

#include "muster/engine/kernel.h"

namespace muster::internal {

// Bit i of each mask describes entry i of begin, end and strides.
struct SliceMasks {
  static SliceMasks Read(NodeInfo& node);

  uint32_t begin = 0;
  uint32_t end = 0;
  uint32_t ellipsis = 0;
  uint32_t new_axis = 0;
  uint32_t shrink_axis = 0;
};

struct SliceSpec {
  // The context's inputs from `first` on are begin, end and strides. It borrows them.
  SliceSpec(const SliceMasks& masks, const KernelContext& context, int first)
      : masks(masks),
        begin(context.input(first)),
        end(context.input(first + 1)),
        strides(context.input(first + 2)) {}

  SliceMasks masks;
  const Tensor& begin;
  const Tensor& end;
  const Tensor& strides;
};

absl::StatusOr<Tensor> StridedSlice(const Tensor& input, const SliceSpec& spec);

// Overwrites the slice with `value`, which is broadcast to it. Makes `target` unique first, and
// leaves it as it was on failure.
absl::Status AssignStridedSlice(Tensor& target, const SliceSpec& spec, const Tensor& value);

}  // namespace muster::internal
