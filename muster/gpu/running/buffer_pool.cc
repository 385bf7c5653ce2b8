#include "muster/gpu/running/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "muster/base/status.h"

namespace muster::gpu {
namespace {

constexpr size_t kLargestReadWhole = size_t{128} << 10;

// Groups of nearly the same size can use each other's buffers. At most an eighth is wasted.
size_t RoundedUp(size_t bytes) {
  const size_t unit = std::max<size_t>(std::bit_floor(bytes) / 8, 256);
  return (bytes / unit + (bytes % unit != 0 || bytes == 0 ? 1 : 0)) * unit;
}

}  // namespace

Array::Array(std::shared_ptr<BufferPool> pool, Buffer whole, size_t size)
    : pool_(std::move(pool)), whole_(std::move(whole)), size_(size) {}

Array::~Array() {
  const std::lock_guard lock(pool_->mutex_);
  pool_->free_.emplace(std::pair(whole_.size, reinterpret_cast<uintptr_t>(whole_.memory.get())),
                       whole_);
}

absl::Status Array::Read(size_t offset, std::span<std::byte> to) {
  Driver& driver = *pool_->driver();
  if (size_ > kLargestReadWhole) return driver.Read(Part(offset, to.size()), to);
  const std::lock_guard lock(mutex_);
  if (read_.empty()) {
    std::vector<std::byte> all(size_);
    MUSTER_RETURN_IF_ERROR(driver.Read(whole_, all));
    read_ = std::move(all);
  }
  std::ranges::copy(std::span(read_).subspan(offset, to.size()), to.begin());
  return absl::OkStatus();
}

void Array::ForgetReads() {
  const std::lock_guard lock(mutex_);
  read_.clear();
}

absl::StatusOr<std::shared_ptr<Array>> BufferPool::Allocate(size_t bytes) {
  const size_t size = RoundedUp(bytes);
  {
    const std::lock_guard lock(mutex_);
    const auto found = free_.lower_bound({size, 0});
    if (found != free_.end() && found->first.first == size) {
      return std::make_shared<Array>(shared_from_this(), free_.extract(found).mapped(), bytes);
    }
  }
  absl::StatusOr<Buffer> buffer = driver_->Allocate(size);
  if (absl::IsResourceExhausted(buffer.status())) {
    Trim();
    buffer = driver_->Allocate(size);
  }
  MUSTER_RETURN_IF_ERROR(buffer.status());
  return std::make_shared<Array>(shared_from_this(), *std::move(buffer), bytes);
}

void BufferPool::Trim() {
  const std::lock_guard lock(mutex_);
  free_.clear();
}

}  // namespace muster::gpu
