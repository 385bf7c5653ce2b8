#include "muster/kernels/products/product.h"

#include <algorithm>
#include <array>
#include <complex>
#include <type_traits>
#include <vector>

#include "muster/kernels/products/vector_kernels.h"

namespace muster::internal {
namespace {

// The floats of `b` that are worked on at a time, so that they stay in the first-level cache.
constexpr int64_t kBlockFloats = 5120;
// Fewer rows do not repay a copy of `b`. They sweep wide blocks of it where it lies, which stay in
// the second-level cache. A wide strip uses whole cache lines even there, and so gains less.
int64_t RowsWorthPacking(const VectorKernels& kernels) { return 32 + kernels.strip_width; }
constexpr int64_t kWidestBlock = 512;
constexpr int64_t kDepthOfWideBlock = 64;

template <typename T>
void MultiplyPlainly(const Product<T>& p) {
  std::vector<T> sums(p.columns);
  for (int64_t i = 0; i < p.rows; ++i) {
    std::ranges::fill(sums, T());
    for (const DepthRun& run : p.depth) {
      for (int64_t k = 0; k < run.length; ++k) {
        const T factor = p.a[p.a_rows[i] + run.a + k * p.a_step];
        const T* const b = p.b + run.b + k * p.b_step;
        for (int64_t j = 0; j < p.columns; ++j) sums[j] += factor * b[j];
      }
    }
    const T* const addend = p.AddendRow(i);
    T* const c = p.c + p.c_rows[i];
    for (int64_t j = 0; j < p.columns; ++j) {
      if constexpr (std::is_same_v<T, float>) {
        const float value = sums[j] * p.epilogue.scale + (addend != nullptr ? addend[j] : 0);
        c[j] = p.epilogue.relu && value < 0 ? 0 : value;
      } else {
        c[j] = addend != nullptr ? sums[j] + addend[j] : sums[j];
      }
    }
  }
}

// Cuts a sum into blocks of bounded depth.
class DepthBlocks {
 public:
  DepthBlocks(std::span<const DepthRun> runs, int64_t a_step, int64_t b_step)
      : runs_(runs), a_step_(a_step), b_step_(b_step) {}

  bool done() const { return runs_.empty(); }

  // The result lasts until the next call.
  std::span<const DepthRun> Next(int64_t limit) {
    size_t count = 0;
    while (!done() && limit > 0 && count < block_.size()) {
      const DepthRun& run = runs_.front();
      const int64_t length = std::min(limit, run.length - taken_);
      block_[count++] = {run.a + taken_ * a_step_, run.b + taken_ * b_step_, length};
      limit -= length;
      taken_ += length;
      if (taken_ == run.length) {
        runs_ = runs_.subspan(1);
        taken_ = 0;
      }
    }
    return {block_.data(), count};
  }

 private:
  std::span<const DepthRun> runs_;
  int64_t a_step_;
  int64_t b_step_;
  int64_t taken_ = 0;  // Of the first run.
  std::array<DepthRun, kMostDepthRuns> block_;
};

void MultiplyInBlocks(const VectorKernels& kernels, const Product<float>& whole) {
  const int64_t terms = std::max<int64_t>(whole.CountTerms(), 1);
  if (terms * whole.columns <= kBlockFloats) return kernels.multiply(whole);

  const bool pack = whole.rows >= RowsWorthPacking(kernels) && terms > kShallow &&
                    whole.b_step > kernels.strip_width;
  const int64_t width = pack ? kernels.strip_width : std::min(whole.columns, kWidestBlock);
  const int64_t deepest = std::max(kBlockFloats / width, pack ? 1 : kDepthOfWideBlock);
  const int64_t block_depth = DivideRoundingUp(terms, DivideRoundingUp(terms, deepest));

  Product<float> block = whole;
  for (DepthBlocks blocks(whole.depth, whole.a_step, whole.b_step); !blocks.done();) {
    block.depth = blocks.Next(block_depth);
    block.epilogue.relu = whole.epilogue.relu && blocks.done();
    for (int64_t j = 0; j < whole.columns; j += width) {
      const Product<float> part = block.Columns(j, std::min(width, whole.columns - j));
      if (pack) {
        alignas(64) std::array<float, kBlockFloats> packed;
        kernels.pack_and_multiply(part, packed.data());
      } else {
        kernels.multiply(part);
      }
    }
    block.epilogue.addend = block.c;
    block.epilogue.addend_is_row = false;
  }
}

template <typename T>
void MultiplyTile(const Product<T>& product) {
  if (product.rows == 0 || product.columns == 0) return;
  if constexpr (std::is_same_v<T, float>) {
    if (const VectorKernels* kernels = BestVectorKernels()) {
      return MultiplyInBlocks(*kernels, product);
    }
  }
  MultiplyPlainly(product);
}

struct Tile {
  size_t product;
  int64_t first_row, rows, first_column, columns;
};

// Tiles are tall and wide enough to use well what they bring into the cache.
void AddTiles(size_t product, int64_t rows, int64_t columns, int64_t terms,
              std::vector<Tile>& tiles) {
  if (rows == 0 || columns == 0) return;
  const auto even_share = [](int64_t size, int64_t most, int64_t multiple) {
    const int64_t share = DivideRoundingUp(size, DivideRoundingUp(size, most));
    return DivideRoundingUp(share, multiple) * multiple;
  };
  const int64_t outputs = kTileOperations / std::max<int64_t>(terms, 1);
  const int64_t height = even_share(rows, std::max<int64_t>(outputs / columns, 240), 6);
  const int64_t width = even_share(columns, std::max<int64_t>(outputs / height, 256), 64);
  for (int64_t i = 0; i < rows; i += height) {
    for (int64_t j = 0; j < columns; j += width) {
      tiles.push_back({product, i, std::min(height, rows - i), j, std::min(width, columns - j)});
    }
  }
}

}  // namespace

absl::Status ForEachTile(const RunContext& run, int64_t count, double operations,
                         absl::FunctionRef<void(int64_t)> tile) {
  if (operations < 2 * kTileOperations) {
    for (int64_t i = 0; i < count; ++i) tile(i);
  } else {
    run.ParallelFor(count, [&](int64_t i) {
      if (!run.cancel.cancelled()) tile(i);
    });
  }
  return run.cancel.status();
}

template <typename T>
absl::Status Multiply(const RunContext& run, std::span<const Product<T>> products) {
  double operations = 0;
  for (const Product<T>& p : products) {
    operations += static_cast<double>(p.rows * p.columns) * static_cast<double>(p.CountTerms());
  }
  if (operations < 2 * kTileOperations) {
    for (const Product<T>& product : products) MultiplyTile(product);
    return absl::OkStatus();
  }
  std::vector<Tile> tiles;
  for (size_t i = 0; i < products.size(); ++i) {
    AddTiles(i, products[i].rows, products[i].columns, products[i].CountTerms(), tiles);
  }
  return ForEachTile(run, std::ssize(tiles), operations, [&](int64_t i) {
    const Tile& t = tiles[i];
    MultiplyTile(products[t.product].Rows(t.first_row, t.rows).Columns(t.first_column, t.columns));
  });
}

template absl::Status Multiply(const RunContext&, std::span<const Product<float>>);
template absl::Status Multiply(const RunContext&, std::span<const Product<double>>);
template absl::Status Multiply(const RunContext&, std::span<const Product<uint64_t>>);
template absl::Status Multiply(const RunContext&, std::span<const Product<std::complex<double>>>);

}  // namespace muster::internal
