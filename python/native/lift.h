// Binds the builder's functions as they are. It is only for files that bind many of them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "expressions.h"
#include "types.h"

namespace muster::python {

// How an argument of type T arrives from Python. Most need no help. The others arrive as any
// object, so that a wrong one gets our error, and not nanobind's list of signatures.
template <typename T>
struct Argument {
  using Given = T;
  static T Convert(T given) { return given; }
};

template <typename T, T (*kConvert)(nb::handle)>
struct ConvertedArgument {
  using Given = nb::handle;
  static T Convert(nb::handle given) { return kConvert(given); }
};

// clang-format off
template <> struct Argument<Expr> : ConvertedArgument<Expr, &ToExpr> {};
template <> struct Argument<Body> : ConvertedArgument<Body, &ToBody> {};
template <> struct Argument<Type> : ConvertedArgument<Type, &ToType> {};
template <> struct Argument<DType> : ConvertedArgument<DType, &ToDType> {};
// clang-format on

template <>
struct Argument<Shape> {
  using Given = std::vector<int64_t>;
  static Shape Convert(const Given& given) { return Shape(given); }
};

template <>
struct Argument<std::vector<Expr>> {
  using Given = nb::iterable;
  static std::vector<Expr> Convert(const Given& given) {
    std::vector<Expr> expressions;
    for (const nb::handle item : given) expressions.push_back(ToExpr(item));
    return expressions;
  }
};

// A function for nanobind that converts its arguments, calls `function`, and raises a failure.
// Functions of one signature share one instance, which keeps the files quick to compile.
template <typename... Parameters>
auto Lift(Expr (*function)(Parameters...)) {
  return [function](typename Argument<std::decay_t<Parameters>>::Given... given) {
    return Checked(function(Argument<std::decay_t<Parameters>>::Convert(std::move(given))...));
  };
}

}  // namespace muster::python
