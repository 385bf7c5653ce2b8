// The ways in which `muster train` shows its rounds, on standard output.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "muster/learning/training.h"

namespace muster::internal {

using RoundDisplay = std::function<void(const RoundReport&)>;

// One JSON object a round.
RoundDisplay JsonDisplay();

// On a terminal, a progress bar, and after the last round the curve of the accuracy or the test
// loss. Otherwise a line a round.
RoundDisplay HumanDisplay(int64_t rounds);

// What a private run has spent, and whether its noise is seeded. Empty for any other run.
std::string DescribePrivacy(const Figures& figures);

}  // namespace muster::internal
