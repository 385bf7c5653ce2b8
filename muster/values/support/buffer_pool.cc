#include "muster/values/support/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <mutex>
#include <new>
#include <utility>

#include "absl/base/config.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/base/support/timer.h"

namespace muster::internal {
namespace {

constexpr size_t kLineBytes = 64;
constexpr size_t kLargestSmallBlock = size_t{256} << 10;
constexpr size_t kThreadCacheBytes = size_t{4} << 20;
constexpr size_t kFewestBytesInHugePages = 4 << 20;
constexpr size_t kSharedCacheBytes = size_t{64} << 20;
constexpr size_t kMostBytesLingering = size_t{512} << 20;
constexpr absl::Duration kLingering = absl::Seconds(1);

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr bool kPooled = false;  // Reuse would hide mistakes from AddressSanitizer.
#else
constexpr bool kPooled = true;
#endif

// Block sizes come in eight steps for each doubling, so under an eighth of a block is wasted.
struct SizeClass {
  explicit SizeClass(size_t wanted) {
    const size_t last = std::max(wanted, 2 * kLineBytes) - 1;
    const int shift = static_cast<int>(std::bit_width(last)) - 4;
    const size_t steps = (last >> shift) + 1;
    bytes = steps << shift;
    index = static_cast<size_t>(shift) * 8 + steps - 9;
  }
  size_t bytes;
  size_t index;
};

void* NewAligned(size_t bytes) {
  ChargeAllocation(bytes);
  return ::operator new(bytes, std::align_val_t{kLineBytes});
}

void DeleteAligned(void* block) { ::operator delete(block, std::align_val_t{kLineBytes}); }

// Trivially destructible, so that tensors freed late in a thread's life still find it.
class SmallBlocks {
 public:
  void* Take(SizeClass size) {
    Link*& head = free_[size.index];
    if (head == nullptr) return NewAligned(size.bytes);
    bytes_ -= size.bytes;
    return std::exchange(head, head->next);
  }

  void Give(void* block, SizeClass size) {
    if (closed_) return DeleteAligned(block);
    // Starting afresh makes room for the sizes that are in use now.
    if (bytes_ + size.bytes > kThreadCacheBytes) Clear();
    free_[size.index] = new (block) Link{free_[size.index]};
    bytes_ += size.bytes;
  }

  void Close() {
    Clear();
    closed_ = true;
  }

 private:
  struct Link {
    Link* next;
  };

  void Clear() {
    for (Link*& head : free_) {
      while (head != nullptr) DeleteAligned(std::exchange(head, head->next));
    }
    bytes_ = 0;
  }

  std::array<Link*, 128> free_{};
  size_t bytes_ = 0;
  bool closed_ = false;
};

SmallBlocks& ThreadBlocks() {
  thread_local constinit SmallBlocks blocks;
  thread_local const struct Closer {
    ~Closer() { blocks.Close(); }
  } closer;
  return blocks;
}

// Mapped directly, so that what the cache drops goes back to the system at once.
//
// Fresh pages cost more than a transfer or a step that fills them, so beyond kSharedCacheBytes
// blocks linger for a moment. They give way to any new block, and so never raise the peak.
class LargeBlocks {
 public:
  void* Take(size_t bytes) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = std::ranges::find(free_, bytes, &Block::bytes); found != free_.end()) {
        void* const block = found->start;
        free_.erase(found);
        bytes_ -= bytes;
        return block;
      }
    }
    Shrink(kSharedCacheBytes);
    if (!HasMemoryFor(bytes, mapped_bytes_)) {
      Shrink(0);
      if (!HasMemoryFor(bytes, mapped_bytes_)) throw MemoryLimitExceeded();
    }
    void* const block =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    mapped_bytes_ += bytes;
    // Faulting in small pages would cost more than filling them.
    if (bytes >= kFewestBytesInHugePages) madvise(block, bytes, MADV_HUGEPAGE);
    return block;
  }

  void Give(void* block, size_t bytes) {
    const size_t most =
        std::clamp<size_t>(MemoryLimitBytes() / 16, kSharedCacheBytes, kMostBytesLingering);
    if (bytes > most) return Unmap({block, bytes});
    // This runs in destructors, where no allocation may be refused.
    const bool refusable = RefusableMemory::Exchange(false);
    {
      const std::lock_guard lock(mutex_);
      free_.push_front({block, bytes});
      bytes_ += bytes;
      if (bytes_ > kSharedCacheBytes)
        trim_ = Timer(kLingering, [this] { Shrink(kSharedCacheBytes); });
    }
    RefusableMemory::Exchange(refusable);
    Shrink(most);
  }

 private:
  struct Block {
    void* start;
    size_t bytes;
  };

  void Unmap(Block block) {
    munmap(block.start, block.bytes);
    mapped_bytes_ -= block.bytes;
  }

  void Shrink(size_t most_bytes) {
    const std::lock_guard lock(mutex_);
    for (; bytes_ > most_bytes; free_.pop_back()) {
      Unmap(free_.back());
      bytes_ -= free_.back().bytes;
    }
  }

  std::atomic<size_t> mapped_bytes_ = 0;  // In use or free.
  std::mutex mutex_;
  std::deque<Block> free_;  // The most recently freed comes first.
  size_t bytes_ = 0;
  Timer trim_;
};

LargeBlocks& SharedBlocks() {
  static auto* const blocks = new LargeBlocks;
  return *blocks;
}

template <typename T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <typename U>
  explicit PoolAllocator(const PoolAllocator<U>& /*other*/) {}

  T* allocate(size_t count) {
    if (!kPooled) return static_cast<T*>(NewAligned(count * sizeof(T)));
    const SizeClass size(count * sizeof(T));
    return static_cast<T*>(size.bytes <= kLargestSmallBlock ? ThreadBlocks().Take(size)
                                                            : SharedBlocks().Take(size.bytes));
  }

  void deallocate(T* block, size_t count) {
    if (!kPooled) return DeleteAligned(block);
    const SizeClass size(count * sizeof(T));
    size.bytes <= kLargestSmallBlock ? ThreadBlocks().Give(block, size)
                                     : SharedBlocks().Give(block, size.bytes);
  }

  friend bool operator==(const PoolAllocator&, const PoolAllocator&) = default;
};

struct alignas(kLineBytes) Line {
  std::array<std::byte, kLineBytes> bytes;
};

}  // namespace

std::shared_ptr<void> AllocateBuffer(size_t bytes) {
  return std::allocate_shared_for_overwrite<Line[]>(PoolAllocator<Line>(),
                                                    (bytes + kLineBytes - 1) / kLineBytes);
}

}  // namespace muster::internal
