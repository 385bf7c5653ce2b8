// libFuzzer's hooks, for the target that MUSTER_FUZZ_TARGET names.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "tests/fuzz/targets.h"

namespace {

using muster::testing::FuzzTarget;

// A larger allocation fails as it would on a full machine. The sanitizer's own would abort.
constexpr size_t kLargestAllocation = size_t{64} << 20;

const FuzzTarget& Chosen() {
  static const FuzzTarget chosen = [] {
    const char* const name = std::getenv("MUSTER_FUZZ_TARGET");
    const std::vector<FuzzTarget> all = muster::testing::AllFuzzTargets();
    const auto found = std::ranges::find(all, name == nullptr ? "" : name, &FuzzTarget::name);
    muster::testing::Expect(found != all.end(), "MUSTER_FUZZ_TARGET names a target");
    return *found;
  }();
  return chosen;
}

void* Allocate(size_t bytes, size_t alignment) {
  void* block = nullptr;
  if (bytes > kLargestAllocation || posix_memalign(&block, alignment, bytes) != 0) {
    throw std::bad_alloc();
  }
  return block;
}

}  // namespace

// The sanitizer's operator delete frees these, so it must not look for a mismatch.
void* operator new(size_t bytes) { return Allocate(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return Allocate(bytes, std::max(static_cast<size_t>(alignment), sizeof(void*)));
}

extern "C" const char* __asan_default_options() {
  return "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:allocator_may_return_null=1";
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    Chosen().run({reinterpret_cast<const char*>(data), size}, absl::Milliseconds(50)).IgnoreError();
  } catch (const std::bad_alloc&) {
    return -1;  // Not for the corpus.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (Chosen().mutate == nullptr || seed % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  try {
    const std::string changed = Chosen().mutate({reinterpret_cast<const char*>(data), size}, seed);
    if (changed.size() > room) return size;
    std::memcpy(data, changed.data(), changed.size());
    return changed.size();
  } catch (const std::bad_alloc&) {
    return size;
  }
}
