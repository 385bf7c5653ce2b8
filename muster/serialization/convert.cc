#include "muster/serialization/convert.h"

#include <cmath>
#include <complex>
#include <limits>
#include <utility>

#include "muster/values/support/dispatch.h"

namespace muster {
namespace {

using internal::kIsComplex;
using internal::kIsNarrowFloat;

// Holds a number of any dtype exactly.
using Real = long double;
using Exact = std::complex<Real>;
static_assert(std::numeric_limits<Real>::digits >= 64);

template <typename T>
Exact Widen(T number) {
  if constexpr (kIsComplex<T>) {
    return {number.real(), number.imag()};
  } else if constexpr (kIsNarrowFloat<T>) {
    return static_cast<float>(number);
  } else {
    return static_cast<Real>(number);
  }
}

// The nearest T; or zero, where converting would be undefined.
template <typename T>
T Narrow(Exact number) {
  const Real real = number.real();
  if constexpr (kIsComplex<T>) {
    return {Narrow<typename T::value_type>(real), Narrow<typename T::value_type>(number.imag())};
  } else if constexpr (kIsNarrowFloat<T>) {
    return T(Narrow<float>(real));
  } else {
    const bool in_range =
        real >= std::numeric_limits<T>::lowest() && real <= std::numeric_limits<T>::max();
    return in_range || (std::is_floating_point_v<T> && !std::isfinite(real)) ? static_cast<T>(real)
                                                                             : T();
  }
}

bool Same(Real a, Real b) { return a == b || (std::isnan(a) && std::isnan(b)); }

struct Access {
  Exact (*read)(const Tensor&, int64_t);
  void (*write)(Tensor&, int64_t, Exact);
};

absl::StatusOr<Access> AccessTo(DType dtype) {
  return internal::Dispatch(internal::kNumbers, dtype, []<typename T>() -> absl::StatusOr<Access> {
    return Access{[](const Tensor& from, int64_t i) { return Widen(from.data<T>()[i]); },
                  [](Tensor& to, int64_t i, Exact x) { to.mutable_data<T>()[i] = Narrow<T>(x); }};
  });
}

absl::StatusOr<Value> ConvertNumbers(const Tensor& tensor, const Type& type) {
  MUSTER_ASSIGN_OR_RETURN(const Access from, AccessTo(tensor.dtype()));
  MUSTER_ASSIGN_OR_RETURN(const Access to, AccessTo(type.dtype()));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(type.dtype(), tensor.shape()));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Exact number = from.read(tensor, i);
    to.write(out, i, number);
    const Exact kept = to.read(out, i);
    if (Same(kept.real(), number.real()) && Same(kept.imag(), number.imag())) continue;
    MUSTER_ASSIGN_OR_RETURN(const Tensor flat, tensor.Reshaped({tensor.size()}));
    return InvalidArgument("a value of type ", tensor.TypeString(), " is not one of type ", type,
                           ": converting would change ", flat.Row(i));
  }
  return out;
}

// Converts the numbers that can be matched with a part of the type, and leaves all else alone.
absl::StatusOr<Value> ConvertLeaves(const Value& value, const Type& type) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    const bool converts = type.is_tensor() && type.dtype() != tensor.dtype() &&
                          IsNumeric(type.dtype()) && IsNumeric(tensor.dtype()) &&
                          type.shape().Accepts(tensor.shape());
    return converts ? ConvertNumbers(tensor, type) : value;
  }
  std::vector<Value> parts;
  if (value.is_tuple() && type.is_tuple() && value.elements().size() == type.elements().size()) {
    for (size_t i = 0; i < type.elements().size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(parts.emplace_back(), ConvertLeaves(value[i], type.elements()[i]));
    }
    return Value::Tuple(std::move(parts), value.names());
  }
  if (!value.is_federated() || !type.is_federated() || value.members().empty()) return value;
  for (const Value& member : value.members()) {
    MUSTER_ASSIGN_OR_RETURN(parts.emplace_back(), ConvertLeaves(member, type.member()));
  }
  if (!value.all_equal()) return Value::AtClients(std::move(parts));
  return value.placement() == Placement::kServer ? Value::AtServer(std::move(parts[0]))
                                                 : Value::AtAllClients(std::move(parts[0]));
}

}  // namespace

absl::StatusOr<Value> ConvertValue(const Value& value, const Type& type) {
  MUSTER_ASSIGN_OR_RETURN(Value converted, ConvertLeaves(value, type));
  if (!converted.CheckType(type).ok()) return value.CheckType(type);
  return std::move(converted).WithNamesFrom(type);
}

}  // namespace muster
