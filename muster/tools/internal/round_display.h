// The ways in which `muster train` shows its rounds, on standard output.
#pragma once

#include <cstdint>
#include <functional>

#include "muster/learning/training.h"

namespace muster::internal {

using RoundDisplay = std::function<void(const RoundReport&)>;

// One JSON object a round.
RoundDisplay JsonDisplay();

// On a terminal, a progress bar, and after the last round the accuracy curve. Otherwise a line a
// round.
RoundDisplay HumanDisplay(int64_t rounds);

}  // namespace muster::internal
