// A device's memory, in pieces that are used again.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "muster/engine/support/accelerator.h"
#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {

class BufferPool;

// Its buffer goes back to the pool when it is destroyed.
class Array final : public internal::DeviceArray {
 public:
  Array(std::shared_ptr<BufferPool> pool, Buffer whole, size_t size);
  ~Array() override;

  size_t size() const { return size_; }
  Buffer Part(size_t offset, size_t count) const { return whole_.Part(offset, count); }

  // Each client of a group asks for its own loss or flag, so a small array is read once for all.
  absl::Status Read(size_t offset, std::span<std::byte> to) override;

  // Call it before writing over elements that may have been read.
  void ForgetReads();

  bool resident = false;  // Whether it is kept between rounds, whoever else refers to it.

 private:
  const std::shared_ptr<BufferPool> pool_;
  const Buffer whole_;
  const size_t size_;
  std::mutex mutex_;
  std::vector<std::byte> read_;
};

// Allocating and freeing make a device wait, and CUDA replays a step only on the same buffers. So
// freed buffers are kept until the budget runs out. Safe on any thread.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  explicit BufferPool(std::shared_ptr<Driver> driver) : driver_(std::move(driver)) {}

  const std::shared_ptr<Driver>& driver() const { return driver_; }

  // Fails as Driver::Allocate does.
  absl::StatusOr<std::shared_ptr<Array>> Allocate(size_t bytes);

  // Gives the buffers that are not in use back to the driver.
  void Trim();

 private:
  friend class Array;

  const std::shared_ptr<Driver> driver_;
  std::mutex mutex_;
  // By size and address, so that the same requests get the same buffers in every step.
  std::map<std::pair<size_t, uintptr_t>, Buffer> free_;
};

}  // namespace muster::gpu
