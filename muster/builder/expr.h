// Expressions: what the body of a computation is written in.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "muster/types/type.h"
#include "muster/values/value.h"

namespace muster {
namespace internal {
struct ExprState;
}  // namespace internal

// Stands for a tensor, a tuple, a sequence or a federated value while a computation is built (see
// muster/builder/build.h). Making one runs nothing. Immutable and cheap to copy.
//
// Nothing in the builder throws or crashes on a mistake. An operator that cannot take its operands
// gives a failed expression, whatever uses that fails too, and Build returns the first failure.
//
// An expression may be used in the body that made it, and in the bodies nested in that one, on the
// same thread. One made of constants alone may be used anywhere.
class Expr {
 public:
  // The empty tuple.
  Expr();

  // A plain number takes the dtype of the tensor that it is combined with, if it fits. On its own
  // it is a float32, an int32, or an int64 if its C++ type is wider than int32_t.
  Expr(double number);
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Expr(T number)
      : Expr(FromInteger(static_cast<int64_t>(number), std::in_range<int64_t>(number),
                         sizeof(T) > sizeof(int32_t))) {}

  template <std::same_as<bool> T>
  Expr(T truth) : Expr(FromBool(truth)) {}

  // A failed expression. It fails the computation that is being built.
  Expr(absl::Status error);

  bool ok() const { return status().ok(); }
  const absl::Status& status() const;

  // The empty tuple's, if the expression has failed.
  const Type& type() const;

  // kInvalid and an unknown rank, unless this is a tensor.
  DType dtype() const;
  const PartialShape& shape() const;

  // None, unless this is a tuple.
  std::span<const Expr> elements() const;

  // An element of a tuple. Of a federated tuple, that element of each member.
  Expr operator[](int index) const;
  Expr operator[](std::string_view name) const;

  // Elementwise, with NumPy's broadcasting; dtypes must be equal. Tuples of one structure combine
  // leaf by leaf, and a tensor combines with each leaf of a tuple. `/` is for floating and complex
  // dtypes (see FloorDivide), and `%` takes the sign of the divisor.
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend Expr operator/(const Expr& a, const Expr& b);
  friend Expr operator%(const Expr& a, const Expr& b);
  friend Expr operator<(const Expr& a, const Expr& b);
  friend Expr operator<=(const Expr& a, const Expr& b);
  friend Expr operator>(const Expr& a, const Expr& b);
  friend Expr operator>=(const Expr& a, const Expr& b);
  friend Expr operator&&(const Expr& a, const Expr& b);
  friend Expr operator||(const Expr& a, const Expr& b);
  Expr operator-() const;
  Expr operator!() const;

 private:
  friend struct internal::ExprState;

  explicit Expr(std::shared_ptr<const internal::ExprState> state) : state_(std::move(state)) {}
  static Expr FromInteger(int64_t number, bool exact, bool wide);
  static Expr FromBool(bool truth);

  std::shared_ptr<const internal::ExprState> state_;
};

// A tensor, or a nested tuple of them.
Expr Constant(const Value& value);

// A scalar of any numeric dtype. Fails if an integer dtype cannot hold the number.
Expr Constant(double number, DType dtype);

// An element of a tuple, named or not.
struct Field {
  template <std::convertible_to<Expr> T>
  Field(T unnamed) : value(std::move(unnamed)) {}
  Field(std::string name, Expr value) : name(std::move(name)), value(std::move(value)) {}

  std::string name;
  Expr value;
};

// As in Tuple({x, y}) or Tuple({{"sum", s}, {"count", 0}}).
Expr Tuple(const std::vector<Field>& fields);

// A tuple of the same structure, with `function` applied to whatever in it is not a tuple.
Expr MapLeaves(const Expr& x, const std::function<Expr(const Expr&)>& function);

// A C++ function from expressions to an expression, which the builder calls to learn what it
// computes. One with several parameters is given the elements of a tuple. One that returns nothing
// gives the empty tuple.
class Body {
 public:
  static constexpr size_t kMaxParameters = 8;

  template <typename F>
    requires(!std::same_as<F, Body> && (std::is_class_v<F> || std::is_pointer_v<F>))
  Body(F function) : Body(std::move(function), std::index_sequence<>()) {}

  size_t num_parameters() const { return num_parameters_; }

  // There must be num_parameters() arguments.
  Expr operator()(std::span<const Expr> arguments) const { return function_(arguments); }

 private:
  template <size_t>
  using Parameter = const Expr&;

  template <typename F, size_t... Is>
    requires std::invocable<F&, Parameter<Is>...>
  Body(F function, std::index_sequence<Is...> /*positions*/)
      : num_parameters_(sizeof...(Is)),
        function_([function = std::move(function)](
                      [[maybe_unused]] std::span<const Expr> arguments) mutable -> Expr {
          if constexpr (std::is_void_v<std::invoke_result_t<F&, Parameter<Is>...>>) {
            function(arguments[Is]...);
            return Expr();
          } else {
            return function(arguments[Is]...);
          }
        }) {}

  template <typename F, size_t... Is>
    requires(!std::invocable<F&, Parameter<Is>...> && sizeof...(Is) < kMaxParameters)
  Body(F function, std::index_sequence<Is...> /*positions*/)
      : Body(std::move(function), std::make_index_sequence<sizeof...(Is) + 1>()) {}

  size_t num_parameters_;
  std::function<Expr(std::span<const Expr>)> function_;
};

}  // namespace muster
