// Brings clients' tensors together on a device, and keeps those that are resident there.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "muster/gpu/running/buffer_pool.h"

namespace muster::gpu {

// Where some elements start.
struct Location {
  Buffer First(size_t bytes) const { return array->Part(offset, bytes); }
  Tensor AsTensor(const internal::TensorSpec& spec, size_t bytes_further = 0) const;

  std::shared_ptr<Array> array;
  size_t offset = 0;
};

// Whether there are several tensors, and they certainly have the same elements.
bool AreIdentical(std::span<Tensor* const> tensors);

// All methods but mutex and driver need the mutex.
class Memory {
 public:
  Memory(std::shared_ptr<Driver> driver, size_t most_resident_bytes);

  std::mutex& mutex() { return mutex_; }
  const std::shared_ptr<Driver>& driver() const { return pool_->driver(); }

  // If the budget has no room, resident tensors give way.
  absl::StatusOr<Location> Allocate(size_t bytes);

  // Gives back to the driver all that nothing uses, for one who allocates there directly.
  void Trim() { pool_->Trim(); }

  // The elements of tensors of one dtype and shape, one after another. They are copied only if they
  // do not lie so already.
  absl::StatusOr<Location> Stack(std::span<Tensor* const> tensors);

  // The same, to be written over. They are also copied unless nothing else can see them.
  absl::StatusOr<Location> StackForWriting(std::span<Tensor* const> tensors);

  // As Accelerator::Place.
  absl::Status Place(std::span<Tensor* const> tensors);

 private:
  // The copies of the tensors that one owner has declared resident. They share a few large arrays,
  // so that one launch can gather a batch for many clients.
  struct Residence {
    struct Copy {
      size_t size = 0;
      Location location;
    };

    std::weak_ptr<const void> owner;
    std::map<const std::byte*, Copy> copies;  // By their address in host memory.
    Location room;                            // The unused end of the latest array.
    size_t bytes = 0;                         // Of all its arrays.
  };

  // Some elements, which are on the device if `location` has an array.
  struct Piece {
    Location location;
    const std::byte* on_host = nullptr;
    size_t size = 0;
  };

  absl::StatusOr<std::vector<Piece>> PiecesOf(std::span<Tensor* const> tensors);
  absl::StatusOr<Piece> Locate(const std::byte* on_host, size_t size);
  std::optional<Location> FindCopy(const std::byte* on_host, size_t size) const;
  absl::Status CopyIfResident(const std::byte* on_host, size_t size);
  absl::StatusOr<Location> Join(std::span<const Piece> pieces);
  absl::Status Gather(const Array& from, const Location& to, std::span<const uint64_t> moves);

  const std::shared_ptr<BufferPool> pool_;
  const size_t most_resident_bytes_;
  std::mutex mutex_;
  std::list<Residence> residences_;
  std::shared_ptr<void> gather_kernel_;
};

}  // namespace muster::gpu
