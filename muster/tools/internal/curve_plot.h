#pragma once

#include <span>
#include <string>
#include <string_view>

#include "muster/learning/training.h"

namespace muster::internal {

// An SVG document with the loss of each round, from round 1, and beside it any accuracies. The
// title may be any bytes.
std::string PlotCurves(std::string_view title, std::span<const CurvePoint> curve);

}  // namespace muster::internal
