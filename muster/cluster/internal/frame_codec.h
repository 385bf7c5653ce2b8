#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "muster/cluster/internal/frames.h"
#include "muster/rpc/support/chunks.h"
#include "muster/rpc/support/transport.h"

namespace muster::cluster::internal {

// The chunks of the frame's large tensors, which are not copied, and then the frame itself. Fails
// with UNIMPLEMENTED for a tensor that cannot leave its process, such as a dataset.
absl::StatusOr<std::vector<Rope>> EncodeFrame(const Frame& frame);

// Reads one link's messages, in order.
class FrameDecoder {
 public:
  // Gives nothing for a chunk.
  absl::StatusOr<std::optional<Frame>> Add(const Received& message);

 private:
  Assembler assembler_{{}};
  std::deque<Tensor> assembled_;
};

}  // namespace muster::cluster::internal
