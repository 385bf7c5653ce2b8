#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace muster::internal {

// While it lives, this thread's arithmetic takes subnormal floats as zero and gives none, as
// TensorFlow's kernels do. They would slow it down a hundredfold. The setting follows a coroutine
// from thread to thread, and reaches the tiles of Scheduler::ParallelFor.
class FlushSubnormals {
 public:
  explicit FlushSubnormals(bool wanted = true) : changed_(wanted && !Active()) {
    if (changed_) SetMode(Mode() | kFlushBits);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() {
    if (changed_) SetMode(Mode() & ~kFlushBits);
  }

  static bool Active() { return (Mode() & kFlushBits) == kFlushBits; }

 private:
  static constexpr unsigned kFlushBits = 0x8040;  // One for results, and one for operands.
#ifdef __SSE2__
  static unsigned Mode() { return _mm_getcsr(); }
  static void SetMode(unsigned mode) { _mm_setcsr(mode); }
#else
  static unsigned Mode() { return 0; }
  static void SetMode(unsigned /*mode*/) {}
#endif

  const bool changed_;
};

}  // namespace muster::internal
