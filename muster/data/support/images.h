// Labelled images, in folders laid out as MNIST is. All functions block, and are safe on any
// thread.
//
// A folder holds train-images-idx3-ubyte and train-labels-idx1-ubyte, and the same with t10k or
// test for train. Names may end in .gz, have a dot or an underscore for a dash, be in any case, and
// share a prefix such as emnist-digits-. A file may also lie one folder further down.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/data/examples.h"

namespace muster::internal {

// Whether any file in it is named as these are.
bool HasIdxImages(const std::string& folder);

// From the labels as they are stored, to the index of each example in the order that is wanted.
using ChooseOrder =
    absl::FunctionRef<absl::StatusOr<std::vector<int64_t>>(std::span<const int32_t> labels)>;

// These fail as ReadIdx does, and with INVALID_ARGUMENT if images and labels do not match. Each
// image is read straight into its row, so another order costs no second copy of them.
absl::StatusOr<Examples> ReadTrainingImages(const std::string& folder, ChooseOrder choose_order);
absl::StatusOr<Examples> ReadTestImages(const std::string& folder);

}  // namespace muster::internal
