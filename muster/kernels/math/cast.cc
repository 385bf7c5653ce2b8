#include "muster/kernels/support/cast.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "muster/kernels/math/math_ops.h"
#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// As x86-64 converts: through int32 or int64, whose lowest value stands for all that do not fit.
template <typename To, typename From>
To FloatToInteger(From x) {
  if constexpr (std::is_same_v<To, uint64_t>) {
    constexpr From kTopBit = 0x1p63;
    return x >= kTopBit ? FloatToInteger<int64_t>(x - kTopBit) ^ (uint64_t{1} << 63)
                        : FloatToInteger<int64_t>(x);
  } else {
    using Via = std::conditional_t<std::in_range<int32_t>(std::numeric_limits<To>::max()), int32_t,
                                   int64_t>;
    constexpr Via kLowest = std::numeric_limits<Via>::lowest();
    return static_cast<To>(std::abs(x) < -static_cast<From>(kLowest) ? static_cast<Via>(x)
                                                                     : kLowest);
  }
}

template <typename To>
struct ConvertTo {
  template <typename From>
  To operator()(From x) const {
    if constexpr (kIsNarrowFloat<From>) {
      return (*this)(static_cast<float>(x));
    } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
      return To(x);
    } else if constexpr (kIsComplex<From>) {
      return (*this)(x.real());
    } else if constexpr (kIsComplex<To>) {
      return To(static_cast<typename To::value_type>(x));
    } else if constexpr (kIsNarrowFloat<To>) {
      return To(static_cast<float>(x));
    } else if constexpr (std::is_floating_point_v<From> && IsInteger(kDTypeOf<To>)) {
      return FloatToInteger<To>(x);
    } else {
      return static_cast<To>(x);
    }
  }
};

// A batch of images is seldom in the cache, and ends before the processor has learnt to read ahead.
void BytesToFloats(const void* x, void* out, int64_t count) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kMostFetched = 8 << 10;
  for (int64_t i = 0; i < std::min(count, kMostFetched); i += kLine) {
    __builtin_prefetch(static_cast<const char*>(x) + i, /*rw=*/0, /*locality=*/2);
  }
  UnaryLoop<ConvertTo<float>, uint8_t>(x, out, count);
}

template <typename From, typename... Tos>
constexpr PerDType<UnaryRow> RowsFrom(Elements<Tos...> /*tos*/) {
  PerDType<UnaryRow> rows;
  ((rows[kDTypeOf<Tos>] = &UnaryLoop<ConvertTo<Tos>, From>), ...);
  return rows;
}

template <typename... Ts>
constexpr PerDType<PerDType<UnaryRow>> RowsOf(Elements<Ts...> /*numbers*/) {
  PerDType<PerDType<UnaryRow>> rows;
  ((rows[kDTypeOf<Ts>] = RowsFrom<Ts>(kNumbers | kBools)), ...);
  rows[DType::kBool] = rows[DType::kUInt8];  // Those loops vectorise.
  return rows;
}

// The digits of a floating or complex dtype's numbers, or 0.
int SignificandBits(DType dtype) {
  switch (dtype) {
    case DType::kBFloat16:
      return 8;
    case DType::kFloat16:
      return 11;
    case DType::kFloat32:
    case DType::kComplex64:
      return 24;
    case DType::kFloat64:
    case DType::kComplex128:
      return 53;
    default:
      return 0;
  }
}

template <typename Float, typename Bits>
void ClearLowBits(Tensor& x, int count) {
  for (Float& value :
       std::span(reinterpret_cast<Float*>(x.mutable_bytes()), x.byte_size() / sizeof(Float))) {
    if (!std::isnan(value))
      value = std::bit_cast<Float>(std::bit_cast<Bits>(value) >> count << count);
  }
}

// Drops the digits that `to` has no room for, so that the conversion has nothing to round.
void TruncateFor(DType to, Tensor& x) {
  const int held = SignificandBits(x.dtype());
  const int kept = SignificandBits(to);
  if (kept == 0 || held <= kept || x.dtype() == DType::kFloat16) return;
  if (to == DType::kBFloat16 && x.dtype() != DType::kFloat32) return;  // TensorFlow rounds these.
  x.MakeUnique();
  if (held == std::numeric_limits<float>::digits) {
    ClearLowBits<float, uint32_t>(x, held - kept);
  } else {
    ClearLowBits<double, uint64_t>(x, held - kept);
  }
}

Kernel MakeCast(NodeInfo& node) {
  return [to = node.Get<DType>("DstT"), truncate = node.Get("Truncate", false)](KernelContext& c) {
    Tensor x = c.TakeInput(0);
    if (truncate) TruncateFor(to, x);
    return SetResult(c, Cast(std::move(x), to));
  };
}

absl::StatusOr<Tensor> Bitcast(const Tensor& x, DType to) {
  if (!IsPlain(x.dtype()) || !IsNumeric(to)) {
    return InvalidArgument("cannot bitcast ", x.TypeString(), " to ", to);
  }
  const auto from_size = static_cast<int64_t>(ElementSize(x.dtype()));
  const auto to_size = static_cast<int64_t>(ElementSize(to));
  Shape shape = x.shape();
  if (from_size > to_size) {
    shape.push_back(from_size / to_size);
  } else if (from_size < to_size) {
    if (shape.empty() || shape.back() != to_size / from_size) {
      return InvalidArgument("cannot bitcast ", x.TypeString(), " to ", to,
                             ": the last axis must have size ", to_size / from_size);
    }
    shape.pop_back();
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(to, std::move(shape)));
  std::memcpy(out.mutable_bytes(), x.bytes(), x.byte_size());
  return out;
}

}  // namespace

absl::StatusOr<Tensor> Cast(Tensor x, DType to) {
  static const auto kRows = [] {
    auto rows = RowsOf(kNumbers);
    // Each batch of images or masks takes this one.
    rows[DType::kBool][DType::kFloat32] = rows[DType::kUInt8][DType::kFloat32] =
        Widest<&BytesToFloats>();
    return rows;
  }();
  if (x.dtype() == to) return x;
  if (!IsPlain(x.dtype()) || !IsPlain(to)) {
    return Unimplemented("cannot cast ", x.TypeString(), " to ", to);
  }
  absl::StatusOr<Tensor> out = Tensor::Allocate(to, x.shape());
  if (out.ok()) kRows[x.dtype()][to](x.bytes(), out->mutable_bytes(), x.size());
  return out;
}

void AddCastOps(OpTable& ops) {
  ops.Add("Cast", "x -> y", MakeCast, {.duration = OpDuration::kBrief, .elementwise = true});
  ops.Add("Bitcast", "input -> output", [](NodeInfo& node) -> Kernel {
    return [to = node.Get<DType>("type")](KernelContext& context) {
      return SetResult(context, Bitcast(context.input(0), to));
    };
  });
}

}  // namespace muster::internal
