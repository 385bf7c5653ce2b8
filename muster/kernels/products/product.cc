#include "muster/kernels/products/product.h"

#include <algorithm>
#include <array>
#include <complex>
#include <type_traits>
#include <vector>

#include "muster/kernels/products/scratch.h"
#include "muster/kernels/products/transpose.h"
#include "muster/kernels/products/vector_kernels.h"

namespace muster::internal {
namespace {

// A product is cut into blocks by these figures and its shape, and never by the width of the
// vectors or the size of a cache. Where a scaled sum is cut decides how it rounds.

// A `b` of this many floats stays in the first-level cache, so it is read where it lies.
constexpr int64_t kSmallFactor = 5120;
// Fewer rows or terms do not repay a copy of `b`. They sweep wide blocks of it where it lies.
constexpr int64_t kRowsWorthPacking = 32;
constexpr int64_t kWidestBlock = 512;
constexpr int64_t kDepthOfWideBlock = 64;
// Otherwise it is copied one panel at a time, which is a strip wide and at most this deep.
constexpr int64_t kDepthOfPanel = 256;

// Adds up some columns of one row. If their number is a constant, the sums stay in registers.
template <typename T, size_t kMost, typename Count>
void MultiplyColumnsPlainly(const Product<T>& p, int64_t row, int64_t column, Count columns) {
  const int64_t count = columns;
  const T* const addend = p.AddendRow(row);
  const bool scaled = p.epilogue.scale != T(1);
  // Starting from the addend, a sum has the same bits however it is cut into blocks.
  std::array<T, kMost> sums{};
  if (addend != nullptr && !scaled) std::copy_n(addend + column, count, sums.begin());
  for (const DepthRun& run : p.depth) {
    for (int64_t k = 0; k < run.length; ++k) {
      const T factor = p.a[p.a_rows[row] + run.a + k * p.a_step];
      const T* const b = p.b + run.b + k * p.b_step + column;
#pragma GCC unroll 32
      for (int64_t j = 0; j < count; ++j) sums[j] += factor * b[j];
    }
  }
  T* const c = p.c + p.c_rows[row] + column;
  for (int64_t j = 0; j < count; ++j) {
    c[j] = scaled ? sums[j] * p.epilogue.scale + addend[column + j] : sums[j];
    if constexpr (std::is_same_v<T, float>) {
      if (p.epilogue.relu && c[j] < 0) c[j] = 0;
    }
  }
}

template <typename T>
constexpr int64_t kPlainStrip = 128 / sizeof(T);

template <typename T>
void MultiplyPlainly(const Product<T>& p) {
  constexpr int64_t kWidth = kPlainStrip<T>;
  for (int64_t i = 0; i < p.rows; ++i) {
    int64_t j = 0;
    for (; j + kWidth <= p.columns; j += kWidth) {
      MultiplyColumnsPlainly<T, kWidth>(p, i, j, std::integral_constant<int64_t, kWidth>());
    }
    if (j < p.columns) MultiplyColumnsPlainly<T, kWidth>(p, i, j, p.columns - j);
  }
}

// The innermost loops: the vector kernels where they apply, and otherwise plain ones.
template <typename T>
struct Loops {
  static Loops Best() {
    if constexpr (std::is_same_v<T, float>) {
      if (const VectorKernels* const kernels = BestVectorKernels()) {
        return {kernels->strip_width, kernels->multiply, kernels->copy_strip};
      }
    }
    return {};
  }

  int64_t strip_width = kPlainStrip<T>;
  void (*multiply)(const Product<T>&, const Product<T>*) =
      [](const Product<T>& product, const Product<T>* /*next*/) { MultiplyPlainly(product); };
  void (*copy_strip)(int64_t, int64_t, const T*, int64_t,
                     T*) = [](int64_t rows, int64_t columns, const T* from, int64_t stride, T* to) {
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(from + i * stride, columns, to + i * kPlainStrip<T>);
    }
  };
};

constexpr int kMostDepthRuns = 32;

// Cuts a sum into blocks of bounded depth.
class DepthBlocks {
 public:
  DepthBlocks(std::span<const DepthRun> runs, int64_t a_step, int64_t b_step)
      : runs_(runs), a_step_(a_step), b_step_(b_step) {}

  bool done() const { return runs_.empty(); }

  // The result lasts until the next call but one.
  std::span<const DepthRun> Next(int64_t limit) {
    std::array<DepthRun, kMostDepthRuns>& block = blocks_[calls_++ % 2];
    size_t count = 0;
    while (!done() && limit > 0 && count < block.size()) {
      const DepthRun& run = runs_.front();
      const int64_t length = std::min(limit, run.length - taken_);
      block[count++] = {run.a + taken_ * a_step_, run.b + taken_ * b_step_, length};
      limit -= length;
      taken_ += length;
      if (taken_ == run.length) {
        runs_ = runs_.subspan(1);
        taken_ = 0;
      }
    }
    return {block.data(), count};
  }

 private:
  std::span<const DepthRun> runs_;
  int64_t a_step_;
  int64_t b_step_;
  int64_t taken_ = 0;  // Of the first run.
  size_t calls_ = 0;
  std::array<std::array<DepthRun, kMostDepthRuns>, 2> blocks_;
};

// Copies a part of `b` that is one strip wide to `panel`, unless it lies in order already, and
// multiplies.
template <typename T>
void PackAndMultiply(const Loops<T>& loops, Product<T> p, T* panel, const Product<T>* next) {
  if (p.b_column_step == 1 && p.b_step <= loops.strip_width) return loops.multiply(p, next);
  std::array<DepthRun, kMostDepthRuns> runs;
  T* to = panel;
  for (size_t r = 0; r < p.depth.size(); ++r) {
    const DepthRun& run = p.depth[r];
    runs[r] = {run.a, to - panel, run.length};
    if (p.b_column_step == 1) {
      loops.copy_strip(run.length, p.columns, p.b + run.b, p.b_step, to);
    } else {
      TransposeMatrix(p.columns, run.length, p.b + run.b, {p.b_column_step}, to,
                      {loops.strip_width});
    }
    to += run.length * loops.strip_width;
  }
  p.depth = {runs.data(), p.depth.size()};
  p.b = panel;
  p.b_step = loops.strip_width;
  p.b_column_step = 1;
  loops.multiply(p, next);
}

template <typename T>
void MultiplyTile(const Product<T>& whole) {
  if (whole.rows == 0 || whole.columns == 0) return;
  const Loops<T> loops = Loops<T>::Best();
  const int64_t terms = whole.CountTerms();
  const bool transposed = whole.b_column_step != 1;
  if (terms == 0 || (terms * whole.columns <= kSmallFactor && !transposed)) {
    return loops.multiply(whole, nullptr);
  }

  const bool pack = transposed || (whole.rows >= kRowsWorthPacking && terms > kDepthOfWideBlock);
  const int64_t width = pack ? loops.strip_width : std::min(whole.columns, kWidestBlock);
  const int64_t deepest = pack ? kDepthOfPanel : std::max(kSmallFactor / width, kDepthOfWideBlock);
  const int64_t block_depth = DivideRoundingUp(terms, DivideRoundingUp(terms, deepest));
  const auto panel = pack ? Scratch<T>(block_depth * width) : nullptr;
  const auto part_of = [&](const Product<T>& block, int64_t column) {
    return block.Columns(column, std::min(width, whole.columns - column));
  };

  DepthBlocks blocks(whole.depth, whole.a_step, whole.b_step);
  Product<T> block = whole;
  block.depth = blocks.Next(block_depth);
  while (!block.depth.empty()) {
    Product<T> below = whole;
    below.depth = blocks.Next(block_depth);
    below.epilogue.addend = whole.c;
    below.epilogue.addend_is_row = false;
    if (!below.depth.empty()) block.epilogue.relu = false;
    for (int64_t j = 0; j < whole.columns; j += width) {
      if (pack) {
        const Product<T> next =
            j + width < whole.columns ? part_of(block, j + width) : part_of(below, 0);
        PackAndMultiply(loops, part_of(block, j), panel.get(), &next);
      } else {
        loops.multiply(part_of(block, j), nullptr);
      }
    }
    block = below;
  }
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
  const int64_t height = even_share(rows, std::max<int64_t>(outputs / columns, 384), 6);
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
