// Labelled examples in memory. Plain data, whose copies share the tensors.
#pragma once

#include <algorithm>
#include <cstdint>

#include "muster/values/value.h"

namespace muster {

struct Examples {
  static constexpr int32_t kMaxClasses = 1 << 16;

  int64_t size() const { return labels.rank() > 0 ? labels.dim(0) : 0; }

  // One more than the greatest label. Only for labels that are classes.
  int32_t CountClasses() const {
    return size() == 0 ? 0 : std::ranges::max(labels.values<int32_t>()) + 1;
  }

  Examples Rows(int64_t first, int64_t count) const {
    return {inputs.Rows(first, count), labels.Rows(first, count)};
  }
  Value Columns() const { return Value::Tuple({inputs, labels}, {"x", "y"}); }

  // [example,feature], [example,height,width] or [example,height,width,channel], of uint8 pixels or
  // of float32 numbers that are already scaled.
  Tensor inputs;
  // Classes as int32[example], or numbers as float32[example] or float32[example,output].
  Tensor labels;
};

}  // namespace muster
