// A program, compiled for a device.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "muster/gpu/drivers/driver.h"
#include "muster/gpu/primitives/program.h"

namespace muster::gpu {

// One compilation serves groups of every size. Two runs on the same inputs give the same bits. A
// client's bits do not depend on its group either, except that cuBLAS may sum a product in another
// order for another number of clients. Safe on any thread.
class Executable {
 public:
  // Fails with the program's status, if that is an error. It puts the constants on the device.
  static absl::StatusOr<std::unique_ptr<Executable>> Compile(std::shared_ptr<Driver> driver,
                                                             const Program& program);
  virtual ~Executable() = default;

  // The room that a run needs for its intermediate values: a + b * clients.
  virtual size_t WorkspaceBytes(int clients) const = 0;

  // How many kernels, products and copies a run queues.
  virtual int command_count() const = 0;

  // Queues a run for 1 to kMostClients clients. There is a buffer for each of the program's calls
  // of Input, and one for each of Output, in order. It holds the elements densely in row-major
  // order, one client after another unless they are shared. It may be longer than that, so a run
  // can take the first few clients of a group, or through Buffer::Part any range of them.
  //
  // What the run writes must overlap no other of its buffers. The workspace holds nothing between
  // runs, so one can serve all of a driver's executables.
  //
  // Runs are fastest with the very same buffers and number of clients as an earlier one, since CUDA
  // then replays a graph.
  virtual absl::Status Run(int clients, std::span<const Buffer> inputs,
                           std::span<const Buffer> outputs, const Buffer& workspace) = 0;
};

}  // namespace muster::gpu
