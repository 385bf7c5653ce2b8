#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "muster/data/examples.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {

// Noisy 8x8 images of four classes, each brighter in its own quarter. Example i has the label i
// % 4.
Examples QuarterImages(int count);

// Writes 400 of those for training, and 100 for testing.
void WriteQuarterImages(const ScratchFolder& folder);

inline constexpr const char* kTrainImages = "train-images-idx3-ubyte";
inline constexpr const char* kTrainLabels = "train-labels-idx1-ubyte";
inline constexpr const char* kTestImages = "t10k-images-idx3-ubyte";
inline constexpr const char* kTestLabels = "t10k-labels-idx1-ubyte";

}  // namespace muster::testing
