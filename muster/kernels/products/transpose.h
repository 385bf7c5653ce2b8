#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace muster::internal {

inline void TransposeFourByFour(const float* from, int64_t from_stride, float* to,
                                int64_t to_stride) {
  using Four [[gnu::vector_size(4 * sizeof(float))]] = float;
  const auto load = [&](int row) {
    Four values;
    std::memcpy(&values, from + row * from_stride, sizeof(values));
    return values;
  };
  const auto store = [&](int row, Four values) {
    std::memcpy(to + row * to_stride, &values, sizeof(values));
  };
  const auto low = [](Four a, Four b) -> Four { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Four a, Four b) -> Four {
    return __builtin_shufflevector(a, b, 2, 6, 3, 7);
  };
  const Four even_low = low(load(0), load(2));
  const Four even_high = high(load(0), load(2));
  const Four odd_low = low(load(1), load(3));
  const Four odd_high = high(load(1), load(3));
  store(0, low(even_low, odd_low));
  store(1, high(even_low, odd_low));
  store(2, low(even_high, odd_high));
  store(3, high(even_high, odd_high));
}

// to[j * to_stride + i] = from[i * from_stride + j]
template <typename T>
void TransposeMatrix(int64_t rows, int64_t columns, const T* from, int64_t from_stride, T* to,
                     int64_t to_stride) {
  if constexpr (std::is_same_v<T, float>) {
    if (rows >= 4 && columns >= 4) {
      // A band of rows fills whole cache lines of `to`. The last squares overlap those before them.
      constexpr int64_t kBand = 16;
      for (int64_t band = 0; band < rows; band += kBand) {
        for (int64_t column = 0; column < columns; column += 4) {
          const int64_t j = std::min(column, columns - 4);
          for (int64_t row = band; row < std::min(band + kBand, rows); row += 4) {
            const int64_t i = std::min(row, rows - 4);
            TransposeFourByFour(from + i * from_stride + j, from_stride, to + j * to_stride + i,
                                to_stride);
          }
        }
      }
      return;
    }
  }
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

}  // namespace muster::internal
