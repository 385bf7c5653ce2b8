// Labelled images, in folders laid out as MNIST is. All functions block, and are safe on any
// thread.
//
// A folder holds train-images-idx3-ubyte and train-labels-idx1-ubyte, and the same with t10k or
// test for train. Names may end in .gz, have a dot or an underscore for a dash, be in any case, and
// share a prefix such as emnist-digits-. A file may also lie one folder further down.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/partition.h"
#include "muster/values/value.h"

namespace muster {

struct LabelledImages {
  static constexpr int32_t kMaxClasses = 1 << 16;

  int64_t size() const { return labels.size(); }

  // One more than the greatest label.
  int32_t CountClasses() const;

  // These share the memory.
  LabelledImages Rows(int64_t first, int64_t count) const;
  Value Columns() const;  // <x=images,y=labels>

  Tensor images;  // uint8[example,height,width], or with a last axis of channels.
  Tensor labels;  // int32[example]
};

// Training images, sorted by client.
struct ClientImages {
  int64_t num_clients() const { return std::ssize(starts) - 1; }
  LabelledImages Client(int64_t client) const {
    return all.Rows(starts[client], starts[client + 1] - starts[client]);
  }

  LabelledImages all;
  std::vector<int64_t> starts;  // The first row of each client, and then the number of rows.
};

// These fail as ReadIdx does, and with INVALID_ARGUMENT if images and labels do not match.
absl::StatusOr<LabelledImages> ReadTestImages(const std::string& folder);
absl::StatusOr<ClientImages> ReadClientImages(const std::string& folder, int64_t clients,
                                              const Partition& partition, uint64_t seed);

}  // namespace muster
