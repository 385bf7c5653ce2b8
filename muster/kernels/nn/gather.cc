#include "muster/kernels/nn/gather.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/kernels/products/product.h"

namespace muster::internal {

std::vector<Band> GatherAxis::FindBands() const {
  const int64_t step = tap_step();
  std::vector<Band> bands;
  std::map<std::pair<int64_t, int64_t>, size_t> index;
  for (int64_t target = 0; target < targets; ++target) {
    const int64_t start = target * stride + shift;
    const int64_t room = (sources - 1) * spread - start;
    const int64_t end = room < 0 ? 0 : std::min(taps, room / dilation + 1);
    int64_t first = DivideRoundingUp(std::max<int64_t>(-start, 0), dilation);
    while (first < end && (start + first * dilation) % spread != 0) ++first;
    const int64_t count = first < end ? DivideRoundingUp(end - first, step) : 0;
    if (count == 0) first = 0;
    const auto [found, added] = index.try_emplace({first, count}, bands.size());
    if (added) bands.push_back({first, count});
    const int64_t source = count == 0 ? 0 : (start + first * dilation) / spread;
    bands[found->second].positions.push_back({target, source});
  }
  return bands;
}

Gather Gather::Forward(const Convolution& c) {
  return {.batch = c.batch,
          .rows = GatherAxis::Forward(c.rows),
          .columns = GatherAxis::Forward(c.columns),
          .source_channels = c.channels,
          .target_channels = c.depth,
          .groups = c.groups,
          .first_tap = 0,
          .tap_size = c.group_channels() * c.depth,
          .group_step = c.group_depth(),
          .source_step = c.depth,
          .target_step = 1};
}

Gather Gather::Backward(const Convolution& c) {
  const int64_t tap_size = c.group_channels() * c.depth;
  return {.batch = c.batch,
          .rows = GatherAxis::Backward(c.rows),
          .columns = GatherAxis::Backward(c.columns),
          .source_channels = c.depth,
          .target_channels = c.channels,
          .groups = c.groups,
          .first_tap = (c.rows.taps * c.columns.taps - 1) * tap_size,
          .tap_size = -tap_size,
          .group_step = c.group_depth(),
          .source_step = 1,
          .target_step = c.depth};
}

}  // namespace muster::internal
