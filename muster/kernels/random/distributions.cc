#include "muster/kernels/random/distributions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "muster/engine/support/run_context.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

constexpr int64_t kTileSamples = 2048;

template <typename T>
constexpr int kWordsPerSample = sizeof(T) == 8 ? 2 : 1;

// The type in which samples of T are computed.
template <typename T>
using Wide = std::conditional_t<kIsNarrowFloat<T>, float, T>;

// A fraction made of the word's lowest `kBits` bits.
template <int kBits>
float UnitFloat(uint32_t word) {
  constexpr uint32_t kOne = 0x3F800000;
  const uint32_t fraction = word & ((1U << kBits) - 1);
  return std::bit_cast<float>(kOne | fraction << (23 - kBits)) - 1;
}

template <typename T>
T Uniform(const uint32_t* words) {
  if constexpr (std::is_same_v<T, double>) {
    return UnitDouble(words[0], words[1]);
  } else {
    constexpr int kBits = std::is_same_v<T, float> ? 23 : std::is_same_v<T, Float16> ? 10 : 7;
    return T(UnitFloat<kBits>(words[0]));
  }
}

// The Box-Muller transform. The floor keeps the logarithm finite.
template <typename T>
std::array<T, 2> NormalPair(const uint32_t* words) {
  const T unit = std::max(Uniform<T>(words), static_cast<T>(1e-7));
  const T radius = std::sqrt(-2 * std::log(unit));
  const auto angle = static_cast<T>(2 * std::numbers::pi * Uniform<T>(words + kWordsPerSample<T>));
  return {std::sin(angle) * radius, std::cos(angle) * radius};
}

// For samples that each take a fixed share of the stream: calls `convert(words, samples, count)`.
template <typename T, typename Convert>
absl::Status FillInOrder(KernelContext& context, const Philox& stream, Tensor& out,
                         Convert convert) {
  constexpr int kPerBlock = Philox::kBlockWords / kWordsPerSample<T>;
  T* const samples = out.mutable_data<T>();
  return ForEachTile(context, out.size(), [&](int64_t first, int64_t last) {
    std::array<uint32_t, kTileSamples * kWordsPerSample<T>> words;
    const int64_t blocks = (last - first + kPerBlock - 1) / kPerBlock;
    stream.Skipped(first / kPerBlock).Fill(std::span(words).first(blocks * Philox::kBlockWords));
    convert(words.data(), samples + first, last - first);
  });
}

template <typename T>
void DrawTruncatedNormals(Philox stream, T* samples, int64_t count) {
  for (int64_t done = 0; done < count;) {
    std::array<uint32_t, 2 * kWordsPerSample<T>> words;
    for (uint32_t& word : words) word = stream.NextWord();
    for (const Wide<T> normal : NormalPair<Wide<T>>(words.data())) {
      if (done < count && std::abs(normal) < 2) samples[done++] = T(normal);
    }
  }
}

}  // namespace

double UnitDouble(uint32_t high, uint32_t low) {
  constexpr uint64_t kOne = 0x3FF0000000000000;
  return std::bit_cast<double>(kOne | uint64_t{high & 0xFFFFF} << 32 | low) - 1;
}

std::array<double, 2> NormalDoubles(const uint32_t* words) { return NormalPair<double>(words); }

absl::Status ForEachTile(KernelContext& context, int64_t count,
                         absl::FunctionRef<void(int64_t, int64_t)> tile) {
  if (count <= kTileSamples) {
    tile(0, count);
    return absl::OkStatus();
  }
  constexpr int64_t kTaskSamples = 32 * kTileSamples;
  context.ParallelFor((count + kTaskSamples - 1) / kTaskSamples, [&](int64_t task) {
    if (!context.CheckCancelled().ok()) return;
    const int64_t end = std::min(count, (task + 1) * kTaskSamples);
    for (int64_t first = task * kTaskSamples; first < end; first += kTileSamples) {
      tile(first, std::min(end, first + kTileSamples));
    }
  });
  return context.CheckCancelled();
}

absl::Status FillUniform(KernelContext& context, const Philox& stream, Tensor& out) {
  return Dispatch(kFloats, out.dtype(), [&]<typename T>() {
    return FillInOrder<T>(context, stream, out, [](const uint32_t* words, T* to, int64_t count) {
      for (int64_t i = 0; i < count; ++i) to[i] = Uniform<T>(words + i * kWordsPerSample<T>);
    });
  });
}

absl::Status FillNormal(KernelContext& context, const Philox& stream, Tensor& out) {
  return Dispatch(kFloats, out.dtype(), [&]<typename T>() {
    return FillInOrder<T>(context, stream, out, [](const uint32_t* words, T* to, int64_t count) {
      for (int64_t i = 0; i < count; i += 2) {
        const auto [sine, cosine] = NormalPair<Wide<T>>(words + i * kWordsPerSample<T>);
        to[i] = T(sine);
        if (i + 1 < count) to[i + 1] = T(cosine);
      }
    });
  });
}

absl::Status FillTruncatedNormal(KernelContext& context, const Philox& stream, Tensor& out) {
  // Rejection takes an unknown number of words, so each group of samples has a stretch of its own.
  constexpr uint64_t kBlocksPerSample = 64;
  return Dispatch(kFloats, out.dtype(), [&]<typename T>() {
    constexpr int64_t kGroup = Philox::kBlockWords / kWordsPerSample<T>;
    T* const samples = out.mutable_data<T>();
    return ForEachTile(context, out.size(), [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; i += kGroup) {
        DrawTruncatedNormals(stream.Skipped(i * kBlocksPerSample), samples + i,
                             std::min(kGroup, last - i));
      }
    });
  });
}

absl::Status FillBits(KernelContext& context, const Philox& stream, Tensor& out) {
  return Dispatch(kIndices | Elements<uint32_t, uint64_t>(), out.dtype(), [&]<typename T>() {
    return FillInOrder<T>(context, stream, out, [](const uint32_t* words, T* to, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        to[i] = static_cast<T>(sizeof(T) == 8 ? uint64_t{words[2 * i + 1]} << 32 | words[2 * i]
                                              : words[i]);
      }
    });
  });
}

}  // namespace muster::internal
