// Labelled images, in folders laid out as MNIST is. All functions block, and are safe on any
// thread.
//
// A folder holds train-images-idx3-ubyte and train-labels-idx1-ubyte, and the same with t10k or
// test for train. Names may end in .gz, have a dot or an underscore for a dash, be in any case, and
// share a prefix such as emnist-digits-. A file may also lie one folder further down.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "muster/learning/examples.h"
#include "muster/learning/partition.h"

namespace muster::internal {

// These fail as ReadIdx does, and with INVALID_ARGUMENT if images and labels do not match.
absl::StatusOr<Examples> ReadTestImages(const std::string& folder);
absl::StatusOr<ClientExamples> ReadClientImages(const std::string& folder, int64_t clients,
                                                const Partition& partition, uint64_t seed);

}  // namespace muster::internal
