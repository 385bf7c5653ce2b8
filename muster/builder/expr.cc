#include "muster/builder/expr.h"

#include <cmath>
#include <limits>

#include "muster/builder/federated.h"
#include "muster/builder/internal/operation.h"
#include "muster/values/support/dispatch.h"

namespace muster {
namespace {

using internal::ExprState;
using internal::PlainNumber;

template <std::integral T>
bool Fits(const PlainNumber& number) {
  if (const auto* whole = std::get_if<int64_t>(&number)) return std::in_range<T>(*whole);
  const double real = std::get<double>(number);
  return real == std::floor(real) && real >= static_cast<double>(std::numeric_limits<T>::min()) &&
         real < std::ldexp(1.0, std::numeric_limits<T>::digits);
}

template <typename T, typename Number>
T Convert(Number number) {
  if constexpr (internal::kIsNarrowFloat<T>) {
    return T(static_cast<float>(number));
  } else if constexpr (internal::kIsComplex<T>) {
    return T(static_cast<typename T::value_type>(number));
  } else {
    return static_cast<T>(number);
  }
}

Expr ScalarOf(std::string_view op, const PlainNumber& number, DType dtype) {
  Tensor scalar;
  const absl::Status status = internal::Dispatch(internal::kNumbers, dtype, [&]<typename T>() {
    if constexpr (std::integral<T>) {
      if (!Fits<T>(number)) return;
    }
    scalar = Tensor::Scalar(std::visit([](auto n) { return Convert<T>(n); }, number));
  });
  if (!status.ok() || !scalar.valid()) {
    const std::string text = std::visit([](auto n) { return Concat(n); }, number);
    return InvalidArgument(op, ": ", dtype, " cannot hold the number ", text);
  }
  return Constant(scalar);
}

Expr PlainNumberOf(const PlainNumber& number, DType dtype) {
  ExprState state = ExprState::Of(ScalarOf("Constant", number, dtype));
  if (state.status.ok()) state.number = number;
  return std::move(state).ToExpr();
}

// The tuple type that selecting from `type` looks at, or null.
const Type* TupleIn(const Type& type) {
  const Type& inner = type.is_federated() ? type.member() : type;
  return inner.is_tuple() ? &inner : nullptr;
}

}  // namespace

Expr internal::Adopt(std::string_view op, const Expr& x, DType dtype) {
  const std::optional<PlainNumber>& number = ExprState::Of(x).number;
  return number && IsNumeric(dtype) && dtype != x.dtype() ? ScalarOf(op, *number, dtype) : x;
}

Expr::Expr() : state_(std::make_shared<const ExprState>()) {}
Expr::Expr(double number) : Expr(PlainNumberOf(number, DType::kFloat32)) {}

Expr::Expr(absl::Status error) {
  if (error.ok()) error = InvalidArgument("an expression was made from an OK status");
  if (auto* const body = internal::OpenBody::Innermost()) body->first_error.Update(error);
  state_ = std::make_shared<const ExprState>(ExprState{.status = std::move(error)});
}

Expr Expr::FromInteger(int64_t number, bool exact, bool wide) {
  if (!exact) return Constant(static_cast<uint64_t>(number));
  const bool narrow = !wide && std::in_range<int32_t>(number);
  return PlainNumberOf(number, narrow ? DType::kInt32 : DType::kInt64);
}

Expr Expr::FromBool(bool truth) { return Constant(Value(truth)); }

const absl::Status& Expr::status() const { return state_->status; }
const Type& Expr::type() const { return state_->type; }
DType Expr::dtype() const { return type().is_tensor() ? type().dtype() : DType::kInvalid; }
std::span<const Expr> Expr::elements() const { return state_->elements; }

const PartialShape& Expr::shape() const {
  static const auto* const unknown = new PartialShape(PartialShape::UnknownRank());
  return type().is_tensor() ? type().shape() : *unknown;
}

Expr Expr::operator[](int index) const {
  if (!ok()) return *this;
  const Type* const tuple = TupleIn(type());
  if (tuple == nullptr || index < 0 || index >= std::ssize(tuple->elements())) {
    return InvalidArgument("selection: ", type(), " has no element ", index);
  }
  if (type().is_tuple()) return elements()[index];
  return FederatedMap(*this, [index](const Expr& member) { return member[index]; });
}

Expr Expr::operator[](std::string_view name) const {
  if (!ok()) return *this;
  const Type* const tuple = TupleIn(type());
  const std::optional<size_t> index = tuple != nullptr ? tuple->names().Find(name) : std::nullopt;
  if (!index) return InvalidArgument("selection: ", type(), " has no element ", Quote(name));
  return (*this)[static_cast<int>(*index)];
}

Expr Constant(const Value& value) {
  if (value.is_tuple()) {
    std::vector<Expr> elements;
    for (const Value& element : value.elements()) elements.push_back(Constant(element));
    return internal::MakeTuple(std::move(elements), value.names());
  }
  if (!value.is_tensor() || ElementSize(value.tensor().dtype()) == 0) {
    return InvalidArgument("Constant: expected tensors, not ", value);
  }
  const Tensor& tensor = value.tensor();
  return internal::Emit("Const", {}, {{"dtype", tensor.dtype()}, {"value", tensor}},
                        Type::Tensor(tensor.dtype(), tensor.shape()));
}

Expr Constant(double number, DType dtype) { return ScalarOf("Constant", number, dtype); }

Expr Tuple(const std::vector<Field>& fields) {
  std::vector<Expr> elements;
  std::vector<std::string> names;
  for (const Field& field : fields) {
    elements.push_back(field.value);
    names.push_back(field.name);
  }
  Expr tuple = internal::MakeTuple(std::move(elements), std::move(names));
  MUSTER_RETURN_IF_ERROR(Annotate(tuple.type().Validate(), "Tuple"));
  return tuple;
}

Expr MapLeaves(const Expr& x, const std::function<Expr(const Expr&)>& function) {
  if (!x.ok()) return x;
  std::vector<Expr> leaves = internal::LeavesOf(x);
  for (Expr& leaf : leaves) leaf = function(leaf);
  return internal::FromLeaves(x.type(), leaves);
}

}  // namespace muster
