#include "muster/engine/internal/op_names.h"

#include <algorithm>

namespace muster::internal {

bool HasAnyOf(std::string_view op, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return op.find(word) != std::string_view::npos; });
}

bool IsSizedByValues(std::string_view op) {
  return op == "ScatterNd" ||
         HasAnyOf(op, {"Bincount", "BroadcastTo", "Decode",   "Empty",          "FFT",
                       "Fill",     "Histogram",   "LinSpace", "MatrixDiag",     "Multinomial",
                       "OneHot",   "Pad",         "Random",   "Range",          "Reserve",
                       "Resize",   "Sampler",     "Segment",  "SpaceToBatch",   "Stitch",
                       "Tile",     "ToDense",     "ToTensor", "TruncatedNormal"});
}

}  // namespace muster::internal
