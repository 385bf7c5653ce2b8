#include "muster/kernels/products/vector_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "muster/kernels/math/vector_width.h"

// Highway compiles this file once for each instruction set.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "muster/kernels/products/vector_kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace muster::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Loops over registers must be unrolled, or their arrays would live in memory.
#define MUSTER_UNROLL _Pragma("GCC unroll 16")
#define MUSTER_INLINED __attribute__((always_inline))
#define MUSTER_FOR_TILE(i, v) \
  MUSTER_UNROLL for (int i = 0; i < kRows; ++i) MUSTER_UNROLL for (int v = 0; v < kVectors; ++v)

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int kRegisters = HWY_TARGET == HWY_AVX3 ? 32 : 16;

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
// A tall tile keeps the multipliers busy on few columns, and reads `b` just once for a few rows.
constexpr int kTallTileRows = 10;
constexpr int kTallTileVectors = kRegisters / 16;
constexpr int64_t kStripWidth = kTileVectors * kLanes;
constexpr int64_t kFloatsOfLine = 16;
constexpr int64_t kLookAhead = std::max(kStripWidth, 2 * kFloatsOfLine);

// Hides where an address came from. The compiler would otherwise work out each of a tile's
// addresses beforehand, and keep more of them than it has registers.
template <typename T>
HWY_INLINE T* Opaque(T* address) {
  __asm__("" : "+r"(address));
  return address;
}

// Where registers are scarce, the compiler may read a factor from the stack for each of its uses,
// and keep something that the loop never reads in a register.
HWY_INLINE void KeepInRegister(Vector value) { __asm__ volatile("" : : "v"(value.raw)); }

// The next tile's height: a short tile leaves the multipliers idle, so the last two share evenly.
int NextHeight(int64_t rows_left, int most) {
  if (rows_left <= most) return static_cast<int>(rows_left);
  return rows_left < 2 * most ? static_cast<int>(rows_left + 1) / 2 : most;
}

// Covers `width` floats with kVectors vectors, and touches no other. The last of several overlaps
// the one before it, since masked stores are slow on some processors. A lone one is masked.
template <int kVectors>
struct Strip {
  HWY_INLINE int64_t Offset(int v) const { return v + 1 < kVectors ? v * kLanes : width - kLanes; }

  HWY_INLINE Vector Load(const float* row, int v) const {
    if (kVectors == 1) return hn::MaskedLoad(hn::FirstN(kFloats, width), kFloats, row);
    return hn::LoadU(kFloats, row + Offset(v));
  }

  HWY_INLINE void Store(Vector value, float* row, int v) const {
    if (kVectors == 1 && width < kLanes) {
      hn::BlendedStore(value, hn::FirstN(kFloats, width), kFloats, row);
    } else {
      hn::StoreU(value, kFloats, row + Offset(v));
    }
  }

  int64_t width;
};

template <int kRows>
struct TileRows {
  const float* a[kRows];
  const float* addend[kRows];
  float* c[kRows];
};

// Sums that are not scaled start from their addends, which saves an operation on each.
template <int kRows, int kVectors>
HWY_INLINE void StartSums(const Epilogue<float>& epilogue, const TileRows<kRows>& rows,
                          int64_t column, Strip<kVectors> strip, Vector (&sums)[kRows][kVectors]) {
  if (epilogue.addend != nullptr && epilogue.scale == 1) {
    MUSTER_FOR_TILE(i, v) sums[i][v] = strip.Load(rows.addend[i] + column, v);
    return;
  }
  MUSTER_FOR_TILE(i, v) sums[i][v] = hn::Zero(kFloats);
  if (epilogue.scale != 1) {
    MUSTER_FOR_TILE(i, v) __builtin_prefetch(rows.addend[i] + column + v * kLanes);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void StoreSums(const Epilogue<float>& epilogue, const TileRows<kRows>& rows,
                          int64_t column, Strip<kVectors> strip, Vector (&sums)[kRows][kVectors]) {
  if (epilogue.scale != 1) {
    const Vector scale = hn::Set(kFloats, epilogue.scale);
    MUSTER_FOR_TILE(i, v) {
      sums[i][v] = hn::MulAdd(sums[i][v], scale, strip.Load(rows.addend[i] + column, v));
    }
  }
  if (epilogue.relu) {
    // On x86, Max gives its second operand if that is NaN.
    MUSTER_FOR_TILE(i, v) sums[i][v] = hn::Max(hn::Zero(kFloats), sums[i][v]);
  }
  MUSTER_FOR_TILE(i, v) strip.Store(sums[i][v], rows.c[i] + column, v);
}

// Adds one term to each sum. Its factors are a(row), and the strip at `b`.
template <int kRows, int kVectors, typename A>
HWY_INLINE void AddTerm(A a, const float* b, Strip<kVectors> strip,
                        Vector (&sums)[kRows][kVectors]) {
  Vector factors[kVectors];
  MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) factors[v] = strip.Load(b, v);
  MUSTER_UNROLL for (int i = 0; i < kRows; ++i) {
    const Vector factor = hn::Set(kFloats, a(i));
    MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) {
      KeepInRegister(factors[v]);
      sums[i][v] = hn::MulAdd(factor, factors[v], sums[i][v]);
    }
  }
}

// Adds four terms whose factors lie side by side in each row. On a narrow strip, finding the rows
// for each term would cost more than its products.
template <int kRows>
HWY_INLINE void AddFourTerms(const TileRows<kRows>& rows, int64_t a, const float* b, int64_t b_step,
                             Strip<1> strip, Vector (&sums)[kRows][1]) {
  Vector factors[4];
  MUSTER_UNROLL for (int k = 0; k < 4; ++k) factors[k] = strip.Load(b + k * b_step, 0);
  MUSTER_UNROLL for (int i = 0; i < kRows; ++i) {
    const float* const row = Opaque(rows.a[i] + a);
    MUSTER_UNROLL for (int k = 0; k < 4; ++k) {
      sums[i][0] = hn::MulAdd(hn::Set(kFloats, row[k]), factors[k], sums[i][0]);
    }
  }
}

// The sums and factors fill nearly all registers. Inlined in a loop, the compiler would keep that
// loop's values in some of them, and move factors through memory instead.
template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const Product<float>& p, const TileRows<kRows>& rows, int64_t column,
                               Strip<kVectors> strip) {
  Vector sums[kRows][kVectors];
  StartSums(p.epilogue, rows, column, strip, sums);
  const int64_t a_step = p.a_step;
  const int64_t b_step = p.b_step;
  for (const DepthRun& run : p.depth) {
    int64_t a = run.a;
    const float* b = p.b + run.b + column;
    int64_t left = run.length;
    if constexpr (kVectors == 1) {
      for (; a_step == 1 && left >= 4; left -= 4, a += 4, b += 4 * b_step) {
        AddFourTerms(rows, a, b, b_step, strip, sums);
      }
    }
    for (; left > 0; --left, a += a_step, b += b_step) {
      // The processor does not foresee the next strips, if `b` is read across its rows.
      if (b_step > kStripWidth) {
        MUSTER_UNROLL for (int64_t j = 0; j < kVectors * kLanes; j += kFloatsOfLine) {
          __builtin_prefetch(b + kLookAhead + j);
        }
      }
      AddTerm([&](int i) { return rows.a[i][a]; }, b, strip, sums);
    }
  }
  StoreSums(Opaque(&p)->epilogue, *Opaque(&rows), column, strip, sums);
}

// Calls tile(strip) for a strip of `width` columns, which are at most kVectors vectors' worth.
template <int kVectors, typename Tile>
HWY_INLINE void WithStrip(int64_t width, Tile tile) {
  if (width > (kVectors - 1) * kLanes) {
    tile(Strip<kVectors>{width});
  } else if constexpr (kVectors > 1) {
    WithStrip<kVectors - 1>(width, tile);
  }
}

// Calls tile(first column, strip) for each strip.
template <int kVectors = kTileVectors, typename Tile>
HWY_INLINE void ForEachStrip(int64_t columns, Tile tile) {
  constexpr int64_t kWidth = kVectors * kLanes;
  int64_t column = 0;
  for (; column + kWidth <= columns; column += kWidth) tile(column, Strip<kVectors>{kWidth});
  WithStrip<kVectors>(columns - column, [&](auto strip) MUSTER_INLINED { tile(column, strip); });
}

template <int kRows>
HWY_NOINLINE void MultiplyRows(const Product<float>& p, int64_t first, int height) {
  if constexpr (kRows > 1) {
    if (height < kRows) return MultiplyRows<kRows - 1>(p, first, height);
  }
  TileRows<kRows> rows;
  MUSTER_UNROLL for (int i = 0; i < kRows; ++i) {
    rows.a[i] = p.a + p.a_rows[first + i];
    rows.addend[i] = p.AddendRow(first + i);
    rows.c[i] = p.c + p.c_rows[first + i];
  }
  ForEachStrip<(kRows > kTileRows ? kTallTileVectors : kTileVectors)>(
      p.columns,
      [&](int64_t column, auto strip) MUSTER_INLINED { MultiplyTile(p, rows, column, strip); });
}

// Whether the product is like the update of a layer's weights: a sum of a few outer products, added
// to a dense matrix. Its tiles are so brief that finding their rows would slow them down.
bool IsShallowUpdate(const Product<float>& p) {
  return p.depth.size() == 1 && p.depth[0].length <= kShallow && p.a_rows.table == nullptr &&
         p.a_rows.stride == 1 && p.c_rows.table == nullptr && p.epilogue.addend != nullptr &&
         !p.epilogue.addend_is_row && p.epilogue.scale == 1 && !p.epilogue.relu;
}

// Does the rows that fill whole tiles, and gives their number.
template <int kRows, int kMostVectors>
HWY_NOINLINE int64_t UpdateInTiles(const Product<float>& product) {
  const Product<float> p = product;  // A copy, which no store can seem to change.
  const DepthRun run = p.depth[0];
  const int64_t stride = p.c_rows.stride;
  int64_t row = 0;
  const auto tile = [&]<int kVectors>(int64_t column, Strip<kVectors> strip) MUSTER_INLINED {
    Vector sums[kRows][kVectors];
    const float* addend = p.epilogue.addend + row * stride + column;
    MUSTER_UNROLL for (int i = 0; i < kRows; ++i, addend = Opaque(addend + stride)) {
      MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = strip.Load(addend, v);
    }
    float* c = p.c + row * stride + column;
    const float* a = p.a + run.a + row;
    const float* b = p.b + run.b + column;
    for (int64_t k = 0; k < run.length; ++k, a += p.a_step, b += p.b_step) {
      if constexpr (kMostVectors == 1) {
        __builtin_prefetch(a + 2 * kRows);
        __builtin_prefetch(addend + k * kFloatsOfLine);
        __builtin_prefetch(c + kRows * stride + k * kFloatsOfLine);
      }
      AddTerm([&](int i) { return a[i]; }, b, strip, sums);
    }
    MUSTER_UNROLL for (int i = 0; i < kRows; ++i, c = Opaque(c + stride)) {
      MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) strip.Store(sums[i][v], c, v);
    }
  };
  for (; row + kRows <= p.rows; row += kRows) ForEachStrip<kMostVectors>(p.columns, tile);
  return row;
}

int64_t UpdateShallowly(const Product<float>& p) {
  return p.columns <= kLanes ? UpdateInTiles<kRegisters / 2, 1>(p)
                             : UpdateInTiles<kTileRows, kTileVectors>(p);
}

// Prefetches a product's `b` in equal shares. Its rows are short and far apart, so the processor
// would not foresee them, and too many requests at once would stall it.
class Prefetcher {
 public:
  Prefetcher(const Product<float>* p, int64_t shares) : p_(p) {
    if (p == nullptr) return;
    runs_ = p->depth;
    share_ = DivideRoundingUp(p->CountTerms() * p->columns, shares);
  }

  void FetchShare() {
    for (int64_t left = share_; left > 0 && !runs_.empty();) {
      const DepthRun& run = runs_.front();
      const bool transposed = p_->b_column_step != 1;
      const float* const row = p_->b + run.b + row_ * (transposed ? p_->b_column_step : p_->b_step);
      const int64_t length = transposed ? run.length : p_->columns;
      for (int64_t j = 0; j < length; j += kFloatsOfLine) __builtin_prefetch(row + j, 0, 2);
      left -= length;
      if (++row_ < (transposed ? p_->columns : run.length)) continue;
      runs_ = runs_.subspan(1);
      row_ = 0;
    }
  }

 private:
  const Product<float>* p_;
  std::span<const DepthRun> runs_;
  int64_t share_ = 0;  // In floats.
  int64_t row_ = 0;    // Of the first run, as it lies in memory.
};

void MultiplyBlock(const Product<float>& p, const Product<float>* next) {
  const bool tall =
      p.columns <= kTallTileVectors * kLanes || (kTallTileVectors > 1 && p.rows <= kTallTileRows);
  const int most = tall ? kTallTileRows : kTileRows;
  Prefetcher prefetcher(next, DivideRoundingUp(p.rows, most));
  for (int64_t row = IsShallowUpdate(p) ? UpdateShallowly(p) : 0; row < p.rows;) {
    const int height = NextHeight(p.rows - row, most);
    prefetcher.FetchShare();
    MultiplyRows<kTallTileRows>(p, row, height);
    row += height;
  }
}

void CopyStrip(int64_t rows, int64_t columns, const float* from, int64_t stride, float* to) {
  for (; rows > 0; --rows, from += stride, to += kStripWidth) {
    MUSTER_UNROLL for (int64_t j = 0; j < kStripWidth; j += kLanes) {
      const Strip<1> rest{std::clamp<int64_t>(columns - j, 0, kLanes)};
      hn::Store(rest.Load(from + j, 0), kFloats, to + j);
    }
  }
}

constexpr int kDotRows = kRegisters == 32 ? 6 : 3;
constexpr int64_t kDotParts = 16;
constexpr int kDotColumns = 4;

template <typename D>
HWY_INLINE hn::Vec128<float> SumOfBlocks(D /*tag*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == kDotColumns) {
    return v;
  } else {
    const hn::Half<D> half;
    return SumOfBlocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// Lane j of each block of four is the sum of that block of v[j].
HWY_INLINE Vector SumWithinBlocks(const Vector (&v)[kDotColumns]) {
  const Vector even =
      hn::Add(hn::InterleaveLower(kFloats, v[0], v[2]), hn::InterleaveUpper(kFloats, v[0], v[2]));
  const Vector odd =
      hn::Add(hn::InterleaveLower(kFloats, v[1], v[3]), hn::InterleaveUpper(kFloats, v[1], v[3]));
  return hn::Add(hn::InterleaveLower(kFloats, even, odd), hn::InterleaveUpper(kFloats, even, odd));
}

// Adds a vector of terms to each sum. A strip of one vector is masked, and a wider one is not.
template <int kRows, int kVectors>
HWY_INLINE void AddDotTerms(const float* a, int64_t a_stride, const float* const (&b)[kDotColumns],
                            int64_t k, Strip<kVectors> strip, Vector (&sums)[kRows][kDotColumns]) {
  Vector factors[kRows];
  MUSTER_UNROLL for (int i = 0; i < kRows; ++i) factors[i] = strip.Load(a + i * a_stride, 0);
  MUSTER_UNROLL for (int j = 0; j < kDotColumns; ++j) {
    const Vector factor = strip.Load(b[j] + k, 0);
    MUSTER_UNROLL for (int i = 0; i < kRows; ++i) {
      KeepInRegister(factors[i]);
      sums[i][j] = hn::MulAdd(factors[i], factor, sums[i][j]);
    }
  }
}

template <int kRows>
void DotTile(const RowDots& dots, int64_t row, int height, int64_t column) {
  if constexpr (kRows > 1) {
    if (height < kRows) return DotTile<kRows - 1>(dots, row, height, column);
  }
  const int64_t a_stride = dots.a_stride;
  const float* b[kDotColumns];
  MUSTER_UNROLL for (int j = 0; j < kDotColumns; ++j) {
    b[j] = dots.b + dots.b_rows[std::min(column + j, dots.columns - 1)];
  }
  // Vectors with fewer lanes than there are partial sums take several passes over the terms.
  Vector totals[kRows];
  for (int64_t lane = 0; lane < kDotParts; lane += kLanes) {
    Vector sums[kRows][kDotColumns];
    MUSTER_UNROLL for (int j = 0; j < kDotColumns; ++j) {
      MUSTER_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Zero(kFloats);
    }
    for (const DepthRun& run : dots.depth) {
      const float* a = dots.a + row * a_stride + run.a + lane;
      int64_t k = run.b + lane;
      int64_t left = run.length;
      for (; left >= kDotParts; left -= kDotParts, a = Opaque(a + kDotParts), k += kDotParts) {
        AddDotTerms(a, a_stride, b, k, Strip<2>{}, sums);
      }
      if (left == 0) continue;
      AddDotTerms(a, a_stride, b, k, Strip<1>{std::clamp<int64_t>(left - lane, 0, kLanes)}, sums);
    }
    MUSTER_UNROLL for (int i = 0; i < kRows; ++i) {
      const Vector blocks = SumWithinBlocks(sums[i]);
      totals[i] = lane == 0 ? blocks : hn::Add(totals[i], blocks);
    }
  }

  const hn::Full128<float> four;
  const int64_t width = std::min<int64_t>(dots.columns - column, kDotColumns);
  const auto inside = hn::FirstN(four, width);
  MUSTER_UNROLL for (int i = 0; i < kRows; ++i) {
    float* const c = dots.c + (row + i) * dots.c_stride + column;
    hn::Vec128<float> sum = SumOfBlocks(kFloats, totals[i]);
    if (dots.adds_to_c) sum = hn::Add(hn::MaskedLoad(inside, four, c), sum);
    if (width == kDotColumns) {
      hn::StoreU(sum, four, c);
    } else {
      hn::BlendedStore(sum, inside, four, c);
    }
  }
}

void DotRows(const RowDots& dots) {
  // The processor foresees only long rows, which are streams of their own.
  constexpr int64_t kLongRow = 512;
  const bool prefetch = dots.b_rows.table == nullptr && dots.b_rows.stride < kLongRow;
  const int64_t tile_size = kDotColumns * dots.b_rows.stride;
  for (int64_t column = 0; column < dots.columns; column += kDotColumns) {
    for (int64_t j = 0; prefetch && j < tile_size; j += kFloatsOfLine) {
      __builtin_prefetch(dots.b + dots.b_rows[column] + 2 * tile_size + j);
    }
    for (int64_t row = 0; row < dots.rows;) {
      const int height = NextHeight(dots.rows - row, kDotRows);
      DotTile<kDotRows>(dots, row, height, column);
      row += height;
    }
  }
}

constexpr int kSparseVectors = 13;

// Calls tile(first column, strip) for as few strips as will do, of about equal width. The
// last comes first, so that where rows overlap, an element still gets their sums in the rows'
// order.
template <typename Tile>
HWY_INLINE void ForEachWideStrip(int64_t columns, Tile tile) {
  const int64_t vectors = DivideRoundingUp(columns, kLanes);
  const int64_t width =
      DivideRoundingUp(vectors, DivideRoundingUp(vectors, kSparseVectors)) * kLanes;
  for (int64_t column = (columns - 1) / width * width; column >= 0; column -= width) {
    WithStrip<kSparseVectors>(std::min(width, columns - column),
                              [&](auto strip) { tile(column, strip); });
  }
}

template <int kVectors>
void AddSparseStrip(const SparseProduct& p, int64_t column, Strip<kVectors> strip) {
  const float* const b = p.b + column;
  const SparseTerm* term = p.terms;
  for (int64_t row = 0; row < std::ssize(p.row_ends); ++row) {
    const SparseTerm* const end = p.terms + p.row_ends[row];
    if (term == end) continue;
    float* const c = p.c + p.c_rows[row] + column;
    Vector sums[kVectors];
    MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = strip.Load(c, v);
    for (; term != end; ++term) {
      const Vector factor = hn::Set(kFloats, term->factor);
      MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(factor, strip.Load(b + term->offset, v), sums[v]);
      }
    }
    MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) strip.Store(sums[v], c, v);
  }
}

void AddSparse(const SparseProduct& p) {
  ForEachWideStrip(p.columns,
                   [&](int64_t column, auto strip) { AddSparseStrip(p, column, strip); });
}

// `p` is a copy, which no store can seem to change.
template <int kVectors>
HWY_NOINLINE void MultiplyMaskedStrip(const MaskedProduct p, int64_t column,
                                      Strip<kVectors> strip) {
  const float* a = p.a;
  const float* const b = p.b + column;
  for (size_t row = 0; row < p.masks.size(); ++row, a += p.a_stride, column += p.columns) {
    uint32_t mask = p.masks[row];
    if (mask == 0 && p.addend == p.c) continue;
    Vector sums[kVectors];
    if (p.addend != nullptr) {
      MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = strip.Load(p.addend + column, v);
    } else {
      MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(kFloats);
    }
    for (; mask != 0; mask &= mask - 1) {
      const int64_t k = std::countr_zero(mask);
      const Vector factor = hn::Set(kFloats, a[k * p.a_step]);
      MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(factor, strip.Load(b + k * p.b_step, v), sums[v]);
      }
    }
    MUSTER_UNROLL for (int v = 0; v < kVectors; ++v) strip.Store(sums[v], p.c + column, v);
  }
}

void MultiplyMasked(const MaskedProduct& p) {
  ForEachWideStrip(p.columns,
                   [&](int64_t column, auto strip) { MultiplyMaskedStrip(p, column, strip); });
}

// Of the first `count` values, or a vector of them. A NaN is not zero.
HWY_INLINE auto FindNonZeros(const float* values, int64_t count) {
  const Vector loaded =
      count >= kLanes ? hn::LoadU(kFloats, values) : Strip<1>{count}.Load(values, 0);
  return hn::Not(hn::Eq(loaded, hn::Zero(kFloats)));
}

int64_t MaskRows(const float* matrix, int64_t rows, int64_t columns, uint32_t* masks) {
  int64_t count = 0;
  for (int64_t first = 0; first < columns; first += kMaskBits) {
    for (int64_t i = 0; i < rows; ++i) {
      uint32_t mask = 0;
      MUSTER_UNROLL for (int64_t j = 0; j < kMaskBits; j += kLanes) {
        const int64_t left = columns - first - j;
        if (left <= 0) break;
        std::array<uint8_t, 8> bytes;
        hn::StoreMaskBits(kFloats, FindNonZeros(matrix + i * columns + first + j, left),
                          bytes.data());
        hwy::UnsignedFromSize<kLanes / 8> bits;
        std::memcpy(&bits, bytes.data(), sizeof(bits));
        mask |= uint32_t{bits} << j;
      }
      *masks++ = mask;
      count += std::popcount(mask);
    }
  }
  return count;
}

int64_t MaskColumns(const float* matrix, int64_t rows, int64_t columns, int64_t stride,
                    uint32_t* masks) {
  const hn::RebindToUnsigned<Floats> words;
  int64_t count = 0;
  for (int64_t j = 0; j < columns; j += kLanes) {
    auto found = hn::Zero(words);
    for (int64_t i = rows; i-- > 0;) {
      const auto nonzeros = FindNonZeros(matrix + i * stride + j, columns - j);
      // A lane of all ones is -1.
      found =
          hn::Sub(hn::Add(found, found), hn::BitCast(words, hn::VecFromMask(kFloats, nonzeros)));
      count += static_cast<int64_t>(hn::CountTrue(kFloats, nonzeros));
    }
    if (j + kLanes <= columns) {
      hn::StoreU(found, words, masks + j);
    } else {
      hn::BlendedStore(found, hn::FirstN(words, columns - j), words, masks + j);
    }
  }
  return count;
}

// Transposes a square with a row in each vector: first the squares of four within it, and then the
// places of those.
template <typename D, int kSide>
HWY_INLINE void TransposeSquare(D tag, hn::Vec<D> (&v)[kSide]) {
  MUSTER_UNROLL for (int i = 0; i < kSide; i += 4) {
    const auto even_low = hn::InterleaveLower(tag, v[i], v[i + 2]);
    const auto even_high = hn::InterleaveUpper(tag, v[i], v[i + 2]);
    const auto odd_low = hn::InterleaveLower(tag, v[i + 1], v[i + 3]);
    const auto odd_high = hn::InterleaveUpper(tag, v[i + 1], v[i + 3]);
    v[i] = hn::InterleaveLower(tag, even_low, odd_low);
    v[i + 1] = hn::InterleaveUpper(tag, even_low, odd_low);
    v[i + 2] = hn::InterleaveLower(tag, even_high, odd_high);
    v[i + 3] = hn::InterleaveUpper(tag, even_high, odd_high);
  }
  if constexpr (kSide == 16) {
    MUSTER_UNROLL for (int i = 0; i < kSide; ++i) {
      if ((i & 4) != 0) continue;
      const auto above = v[i];
      v[i] = hn::OddEvenBlocks(hn::SwapAdjacentBlocks(v[i + 4]), above);
      v[i + 4] = hn::OddEvenBlocks(v[i + 4], hn::SwapAdjacentBlocks(above));
    }
  }
  if constexpr (kSide >= 8) {
    MUSTER_UNROLL for (int i = 0; i < kSide / 2; ++i) {
      const auto above = v[i];
      v[i] = hn::ConcatLowerLower(tag, v[i + kSide / 2], above);
      v[i + kSide / 2] = hn::ConcatUpperUpper(tag, v[i + kSide / 2], above);
    }
  }
}

// Takes the largest squares that fit. The last ones overlap those before them.
template <typename D>
void Transpose(int64_t rows, int64_t columns, const float* from, RowOffsets from_rows, float* to,
               RowOffsets to_rows) {
  constexpr D kTag;
  constexpr int kSide = hn::MaxLanes(kTag);
  if constexpr (kSide > 4) {
    if (std::min(rows, columns) < kSide) {
      return Transpose<hn::Half<D>>(rows, columns, from, from_rows, to, to_rows);
    }
  }
  const auto for_each_row = [](RowOffsets offsets, int64_t first, auto* start,
                               auto visit) MUSTER_INLINED {
    if (offsets.table != nullptr) {
      MUSTER_UNROLL for (int k = 0; k < kSide; ++k) visit(k, start + offsets.table[first + k]);
    } else {
      start += first * offsets.stride;
      MUSTER_UNROLL for (int k = 0; k < kSide; ++k, start = Opaque(start + offsets.stride))
          visit(k, start);
    }
  };
  for (int64_t row = 0; row < rows; row += kSide) {
    const int64_t i = std::min(row, rows - kSide);
    for (int64_t column = 0; column < columns; column += kSide) {
      const int64_t j = std::min(column, columns - kSide);
      hn::Vec<D> v[kSide];
      for_each_row(from_rows, i, from + j,
                   [&](int k, const float* at) MUSTER_INLINED { v[k] = hn::LoadU(kTag, at); });
      TransposeSquare(kTag, v);
      for_each_row(to_rows, j, to + i,
                   [&](int k, float* at) MUSTER_INLINED { hn::StoreU(v[k], kTag, at); });
    }
  }
}

constexpr VectorKernels kKernels = {kStripWidth, MultiplyBlock, CopyStrip,
                                    DotRows,     AddSparse,     MultiplyMasked,
                                    MaskRows,    MaskColumns,   Transpose<Floats>};

#undef MUSTER_INLINED
#undef MUSTER_FOR_TILE
#undef MUSTER_UNROLL

}  // namespace
}  // namespace muster::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace muster::internal {

const VectorKernels* BestVectorKernels() {
#if HWY_TARGETS & HWY_AVX3
  if (UsableVectorWidth() == VectorWidth::kAvx512) return &N_AVX3::kKernels;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (UsableVectorWidth() >= VectorWidth::kAvx2) return &N_AVX2::kKernels;
#endif
  return nullptr;
}

}  // namespace muster::internal
#endif
