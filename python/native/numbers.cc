#include "numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "muster/base/status.h"
#include "muster/values/support/dispatch.h"

namespace muster::python {
namespace {

// Holds a real number of any dtype exactly.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

// Rounds to odd. Rounding to nearest twice, to a float and then to a half, can miss the nearest.
float ToOddFloat(Real number) {
  const auto nearest = static_cast<float>(number);
  const bool is_odd = (std::bit_cast<uint32_t>(nearest) & 1) != 0;
  if (nearest == number || is_odd || !std::isfinite(nearest)) return nearest;
  return std::nextafter(nearest, number > nearest ? HUGE_VALF : -HUGE_VALF);
}

template <typename T>
Real Widen(T number) {
  if constexpr (internal::kIsNarrowFloat<T>) {
    return static_cast<float>(number);
  } else {
    return static_cast<Real>(number);
  }
}

// Gives the reason if the number does not fit, and otherwise null.
template <typename T>
const char* Narrow(Real number, T& out) {
  constexpr const char* kOutOfRange = "it holds a number that is out of range";
  constexpr const char* kNotWhole = "it holds a number that is not whole";
  if constexpr (std::is_integral_v<T>) {
    if (!std::isfinite(number)) return kNotWhole;
    if (number < std::numeric_limits<T>::min() || number > std::numeric_limits<T>::max()) {
      return kOutOfRange;
    }
    out = static_cast<T>(number);
    return Widen(out) == number ? nullptr : kNotWhole;
  } else {
    if constexpr (internal::kIsNarrowFloat<T>) {
      out = T(ToOddFloat(number));
    } else {
      out = static_cast<T>(number);
    }
    return std::isinf(Widen(out)) && std::isfinite(number) ? kOutOfRange : nullptr;
  }
}

// Numbers pass through blocks of Real, so that each dtype needs two functions, and not one for
// each other dtype. `first` counts real numbers, of which a complex element has two.
struct Access {
  void (*read)(const Tensor& from, int64_t first, std::span<Real> numbers);
  const char* (*write)(std::span<const Real> numbers, Tensor& to, int64_t first, int step);
};

template <typename T>
void Read(const Tensor& from, int64_t first, std::span<Real> numbers) {
  const T* next = reinterpret_cast<const T*>(from.bytes()) + first;
  for (Real& number : numbers) number = Widen(*next++);
}

template <typename T>
const char* Write(std::span<const Real> numbers, Tensor& to, int64_t first, int step) {
  T* const out = reinterpret_cast<T*>(to.mutable_bytes()) + first * step;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (const char* const reason = Narrow(numbers[i], out[i * step])) return reason;
  }
  return nullptr;
}

absl::StatusOr<Access> AccessTo(DType dtype) {
  if (IsComplex(dtype)) dtype = dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
  return internal::Dispatch(internal::kReals, dtype, []<typename T>() -> absl::StatusOr<Access> {
    return Access{&Read<T>, &Write<T>};
  });
}

}  // namespace

absl::StatusOr<Tensor> CastNumbers(Tensor tensor, DType dtype) {
  const DType given = tensor.dtype();
  if (given == dtype) return tensor;
  // NumPy makes an empty list float64, whatever it was meant to hold.
  if (tensor.size() == 0) return Tensor::Allocate(dtype, tensor.shape());
  if (!IsNumeric(given) || !IsNumeric(dtype) || (IsComplex(given) && !IsComplex(dtype))) {
    return InvalidArgument("it is ", given);
  }
  MUSTER_ASSIGN_OR_RETURN(const Access from, AccessTo(given));
  MUSTER_ASSIGN_OR_RETURN(const Access to, AccessTo(dtype));
  const bool gains_imaginary_part = IsComplex(dtype) && !IsComplex(given);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, gains_imaginary_part
                                          ? Tensor::Zeros(dtype, tensor.shape())
                                          : Tensor::Allocate(dtype, tensor.shape()));
  const int64_t count = tensor.size() * (IsComplex(given) ? 2 : 1);
  std::array<Real, 256> block;
  for (int64_t first = 0; first < count; first += std::ssize(block)) {
    const std::span<Real> numbers(block.data(), std::min(std::ssize(block), count - first));
    from.read(tensor, first, numbers);
    const char* const reason = to.write(numbers, out, first, gains_imaginary_part ? 2 : 1);
    if (reason != nullptr) return InvalidArgument(reason);
  }
  return out;
}

}  // namespace muster::python
