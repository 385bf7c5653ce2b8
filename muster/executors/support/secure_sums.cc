#include "muster/executors/support/secure_sums.h"

#include <limits>
#include <mutex>
#include <utility>

#include "muster/base/support/log.h"
#include "muster/executors/internal/calls.h"
#include "muster/values/support/dispatch.h"

// No error here may hold a client's input, or a sum over only some clients: it goes to the driver.

namespace muster::internal {
namespace {

constexpr std::string_view kPrefix = "muster_secure_";
constexpr std::string_view kStart = "muster_secure_start";
constexpr std::string_view kStartBitwidth = "muster_secure_start_bitwidth";
constexpr std::string_view kStartModular = "muster_secure_start_modular";
constexpr std::string_view kAddBounded = "muster_secure_add_bounded";
constexpr std::string_view kAddModular = "muster_secure_add_modular";
constexpr std::string_view kMerge = "muster_secure_merge";
constexpr std::string_view kMergeModular = "muster_secure_merge_modular";
constexpr std::string_view kReport = "muster_secure_report";

constexpr int kMostBits = 62;
__extension__ using Wide = __int128;

absl::Status DoesNotFit(DType dtype) {
  return InvalidArgument("the result of a secure sum does not fit in ", dtype,
                         "; use a wider dtype or a smaller bound");
}

absl::Status WrongStructure() {
  return InvalidArgument("a secure sum got a value that does not have its type");
}

absl::StatusOr<uint64_t> ReadBound(const Value& bound, std::string_view part) {
  if (!bound.is_tensor() || bound.tensor().size() != 1 || !IsInteger(bound.tensor().dtype())) {
    return InvalidArgument(
        "the bound of a secure sum must be an integer, or a tuple of them shaped "
        "like the value, but is ",
        Quote(bound.ToString()));
  }
  Wide number = 0;
  MUSTER_RETURN_IF_ERROR(Dispatch(kIntegers, bound.tensor().dtype(), [&]<typename T>() {
    number = Wide{bound.tensor().scalar<T>()};
  }));
  if (part == kStartBitwidth) {
    if (number < 0 || number > kMostBits) {
      return InvalidArgument("a bitwidth must be from 0 to ", kMostBits, ", but is ", bound);
    }
    return (uint64_t{1} << number) - 1;
  }
  if (part == kStartModular && number < 1) {
    return InvalidArgument("a modulus must be above 0, but is ", bound);
  }
  if (number < 0) return InvalidArgument("the largest input must not be negative, but is ", bound);
  return static_cast<uint64_t>(number);
}

// Gives each leaf of the sum zeros, and a bound of its own.
absl::Status Start(const Type& type, const Value& bound, std::string_view part, Value& sum,
                   Value& bounds) {
  if (type.is_tensor() && IsInteger(type.dtype()) && type.shape().has_rank()) {
    // An unknown size is empty until the first client shows it.
    Shape shape = type.shape().sizes();
    for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
    MUSTER_ASSIGN_OR_RETURN(sum, Tensor::Zeros(DType::kUInt64, shape));
    MUSTER_ASSIGN_OR_RETURN(bounds, ReadBound(bound, part));
    return absl::OkStatus();
  }
  if (!type.is_tuple()) return InvalidArgument("a secure sum takes integers, but got ", type);
  const size_t count = type.elements().size();
  const bool per_element = bound.is_tuple() && bound.elements().size() == count;
  std::vector<Value> sums(count);
  std::vector<Value> each_bound(count);
  for (size_t i = 0; i < count; ++i) {
    MUSTER_RETURN_IF_ERROR(
        Start(type.elements()[i], per_element ? bound[i] : bound, part, sums[i], each_bound[i]));
  }
  sum = Value::Tuple(std::move(sums));
  bounds = Value::Tuple(std::move(each_bound));
  return absl::OkStatus();
}

template <typename T>
absl::Status AddElements(Tensor& sum, const Tensor& term, Wide bound, std::string_view part) {
  const bool modular = (part == kAddModular || part == kMergeModular) && bound > 0;
  const bool bounded = part == kAddBounded;
  const T* next = term.data<T>();
  for (uint64_t& total : sum.mutable_values<uint64_t>()) {
    const Wide input{*next++};
    if (bounded && (input < 0 || input > bound)) {
      return InvalidArgument("an input of a secure sum is outside the range from 0 to ",
                             static_cast<uint64_t>(bound));
    }
    Wide exact = total + input;
    if (modular) exact = (exact % bound + bound) % bound;
    if (exact > std::numeric_limits<uint64_t>::max()) return DoesNotFit(DType::kUInt64);
    total = static_cast<uint64_t>(exact);
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> AddTensors(Tensor sum, const Tensor& term, uint64_t bound,
                                 std::string_view part) {
  if (sum.size() == 0 && sum.rank() == term.rank()) {
    MUSTER_ASSIGN_OR_RETURN(sum, Tensor::Zeros(sum.dtype(), term.shape()));
  }
  if (sum.dtype() != DType::kUInt64 || !IsInteger(term.dtype())) return WrongStructure();
  if (sum.shape() != term.shape()) {
    return InvalidArgument("a secure sum of shape ", sum.shape(), " got ", term.TypeString());
  }
  sum.MakeUnique();
  MUSTER_RETURN_IF_ERROR(Dispatch(kIntegers, term.dtype(), [&]<typename T>() {
    return AddElements<T>(sum, term, bound, part);
  }));
  return sum;
}

absl::StatusOr<Value> Add(Value sum, const Value& term, const Value& bounds,
                          std::string_view part) {
  if (sum.is_tensor() && term.is_tensor() && bounds.CheckType(Type::Tensor(DType::kUInt64)).ok()) {
    return AddTensors(std::move(sum).TakeTensor(), term.tensor(),
                      bounds.tensor().scalar<uint64_t>(), part);
  }
  if (!sum.is_tuple() || !term.is_tuple() || !bounds.is_tuple() ||
      sum.elements().size() != term.elements().size() ||
      sum.elements().size() != bounds.elements().size()) {
    return WrongStructure();
  }
  std::vector<Value> sums = std::move(sum).TakeParts();
  for (size_t i = 0; i < sums.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(sums[i], Add(std::move(sums[i]), term[i], bounds[i], part));
  }
  return Value::Tuple(std::move(sums));
}

template <typename T>
absl::Status Narrow(const Tensor& sum, Tensor& narrow) {
  T* next = narrow.mutable_data<T>();
  for (const uint64_t total : sum.values<uint64_t>()) {
    if (!std::in_range<T>(total)) return DoesNotFit(narrow.dtype());
    *next++ = static_cast<T>(total);
  }
  return absl::OkStatus();
}

// The sum, in the dtypes and with the names of `type`.
absl::StatusOr<Value> Report(const Value& sum, const Type& type) {
  if (type.is_tensor() && sum.is_tensor() && sum.tensor().dtype() == DType::kUInt64) {
    MUSTER_ASSIGN_OR_RETURN(Tensor narrow, Tensor::Allocate(type.dtype(), sum.tensor().shape()));
    MUSTER_RETURN_IF_ERROR(Dispatch(kIntegers, type.dtype(),
                                    [&]<typename T>() { return Narrow<T>(sum.tensor(), narrow); }));
    return narrow;
  }
  if (!type.is_tuple() || !sum.is_tuple() || sum.elements().size() != type.elements().size()) {
    return WrongStructure();
  }
  std::vector<Value> elements(type.elements().size());
  for (size_t i = 0; i < elements.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(elements[i], Report(sum[i], type.elements()[i]));
  }
  return Value::Tuple(std::move(elements), type.names());
}

}  // namespace

SecureSumParts MakeSecureSum(std::string_view uri, const Type& member) {
  const bool modular = uri == "federated_secure_modular_sum";
  const bool bitwidth = uri == "federated_secure_sum_bitwidth";
  // The start and the report must know the type of the sum, which their own type carries.
  const auto typed = [&](std::string_view part) {
    return Computation(Computation::Intrinsic{std::string(part)}, Type::Function(Type(), member));
  };
  return {.start = typed(modular    ? kStartModular
                         : bitwidth ? kStartBitwidth
                                    : kStart),
          .accumulate = IntrinsicValue(modular ? kAddModular : kAddBounded),
          .merge = IntrinsicValue(modular ? kMergeModular : kMerge),
          .report = typed(kReport)};
}

bool IsSecureSumPart(std::string_view uri) { return uri.starts_with(kPrefix); }

bool AccumulatesSecureSum(const Value& function) {
  return IntrinsicUri(function) == kAddBounded || AccumulatesModularSum(function);
}

bool AccumulatesModularSum(const Value& function) { return IntrinsicUri(function) == kAddModular; }

absl::StatusOr<Value> CallSecureSumPart(const Computation& part, std::optional<Value> argument) {
  const std::string_view uri = part.As<Computation::Intrinsic>()->uri;
  const bool typed = part.type() && part.type()->is_function();
  if (uri.starts_with(kStart) && argument && typed) {
    Value sum;
    Value bounds;
    MUSTER_RETURN_IF_ERROR(Start(part.type()->result(), *argument, uri, sum, bounds));
    return TupleOf(std::move(sum), std::move(bounds));
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<Value> pair, Unpack(std::move(argument), 2, uri));
  if (uri == kReport && typed) return Report(pair[0], part.type()->result());
  MUSTER_ASSIGN_OR_RETURN(std::vector<Value> state, Unpack(std::move(pair[0]), 2, uri));
  if (uri.starts_with(kMerge)) {
    MUSTER_ASSIGN_OR_RETURN(std::vector<Value> other, Unpack(std::move(pair[1]), 2, uri));
    pair[1] = std::move(other[0]);
  }
  MUSTER_ASSIGN_OR_RETURN(Value sum, Add(std::move(state[0]), pair[1], state[1], uri));
  return TupleOf(std::move(sum), std::move(state[1]));
}

void WarnOfNoSecrecy() {
  static std::once_flag warned;
  std::call_once(warned, [] {
    LogWarning(
        "the secure intrinsics give the protocol's arithmetic, and no cryptographic secrecy, "
        "unless they run on sites");
  });
}

}  // namespace muster::internal
