// A matrix that a few rows are multiplied by again and again, as a recurrent layer's weights are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "muster/kernels/products/product.h"
#include "muster/kernels/products/scratch.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Such a product is bound by reading the matrix. So it is copied once to strips of columns, each of
// which lies in order. The copy never changes a result.
template <typename T>
class PackedMatrix {
 public:
  // `matrix` has rank 2 and outlives this. It is not copied if there are too few `uses`.
  PackedMatrix(const Tensor& matrix, int64_t uses)
      : depth_(matrix.dim(0)), columns_(matrix.dim(1)), plain_(matrix.data<T>()) {
    constexpr int64_t kUsesWorthPacking = 4;
    if (uses < kUsesWorthPacking || columns_ <= kWidth || depth_ == 0) return;
    strips_ = Scratch<T>(DivideRoundingUp(columns_, kWidth) * kWidth * depth_);
    for (int64_t k = 0; k < depth_; ++k) {
      for (int64_t j = 0; j < columns_; j += kWidth) {
        std::copy_n(plain_ + k * columns_ + j, std::min(kWidth, columns_ - j),
                    strips_.get() + j * depth_ + k * kWidth);
      }
    }
  }

  // out = rows * matrix, with the epilogue. Both `rows` and `out` are dense.
  absl::Status Multiply(const RunContext& run, int64_t count, const T* rows, T* out,
                        const Epilogue<T>& epilogue = {}) {
    const DepthRun all = {.length = depth_};
    const Product<T> whole = {.rows = count,
                              .columns = columns_,
                              .depth = {&all, 1},
                              .a = rows,
                              .a_rows = {depth_},
                              .b = plain_,
                              .b_step = columns_,
                              .c = out,
                              .c_rows = {columns_},
                              .epilogue = epilogue};
    if (strips_ == nullptr) return internal::Multiply<T>(run, {&whole, 1});
    products_.clear();
    for (int64_t j = 0; j < columns_; j += kWidth) {
      Product<T>& strip = products_.emplace_back(whole.Columns(j, std::min(kWidth, columns_ - j)));
      strip.b = strips_.get() + j * depth_;
      strip.b_step = kWidth;
    }
    // If the matrix overflows the cache, the strips that were read last are the ones still in it.
    if (backwards_) std::ranges::reverse(products_);
    backwards_ = !backwards_;
    return internal::Multiply<T>(run, products_);
  }

 private:
  static constexpr int64_t kWidth = 64;

  int64_t depth_;
  int64_t columns_;
  const T* plain_;
  std::shared_ptr<T[]> strips_;
  std::vector<Product<T>> products_;
  bool backwards_ = false;
};

}  // namespace muster::internal
