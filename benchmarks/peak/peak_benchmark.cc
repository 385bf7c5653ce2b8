// Prints the float32 operations a second that one core can do at best: fused multiply-adds of the
// widest vectors, on registers alone.
#include <algorithm>
#include <cstdio>
#include <ctime>

#ifdef __x86_64__
#include <immintrin.h>

namespace {

constexpr int kSteps = 1 << 20;
constexpr int kChains = 12;  // More than the multipliers can have in flight.

// The empty assembly keeps the compiler from merging the sums or leaving them out.
[[gnu::target("avx512f")]] void MultiplyWithAvx512() {
  __m512 sums[kChains] = {};
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (__m512& sum : sums) {
      sum = _mm512_fmadd_ps(sum, sum, sum);
      __asm__ volatile("" : "+v"(sum));
    }
  }
}

[[gnu::target("fma")]] void MultiplyWithAvx2() {
  __m256 sums[kChains] = {};
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (__m256& sum : sums) {
      sum = _mm256_fmadd_ps(sum, sum, sum);
      __asm__ volatile("" : "+x"(sum));
    }
  }
}

double OperationsASecond(void (*multiply)(), int lanes) {
  double best = 0;
  for (int turn = 0; turn < 100; ++turn) {
    const std::clock_t start = std::clock();
    multiply();
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    best = std::max(best, 2.0 * lanes * kChains * kSteps / seconds);
  }
  return best;
}

}  // namespace
#endif

int main() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) {
    std::printf("%.4g\n", __builtin_cpu_supports("avx512f")
                              ? OperationsASecond(MultiplyWithAvx512, 16)
                              : OperationsASecond(MultiplyWithAvx2, 8));
    return 0;
  }
#endif
  std::fputs("peak_benchmark needs an x86-64 processor with fused multiply-add\n", stderr);
  return 1;
}
