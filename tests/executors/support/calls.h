// Short ways to build and call computations in tests.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "muster/builder/builder.h"
#include "muster/executors/executor.h"
#include "tests/support/status.h"

template <>
struct Catch::StringMaker<muster::Value> {
  static std::string convert(const muster::Value& value) { return value.ToString(); }
};

namespace muster::testing {

inline Computation Function(std::string_view parameter, const Body& body) {
  return Must(Build(parameter, body));
}

inline Computation Intrinsic(std::string uri) {
  return Computation(Computation::Intrinsic{std::move(uri)});
}

inline Handle CallOn(Executor& executor, const Value& function, std::vector<Handle> arguments) {
  std::optional<Handle> argument;
  if (!arguments.empty()) {
    argument = arguments.size() == 1 ? arguments[0] : executor.CreateTuple(std::move(arguments));
  }
  return executor.CreateCall(executor.CreateValue(function), std::move(argument));
}

inline absl::StatusOr<Value> Apply(Executor& executor, const Value& function, const Value& argument,
                                   const CallOptions& options = {},
                                   const CancelToken& cancel = {}) {
  return executor
      .Compute(executor.CreateCall(executor.CreateValue(function), executor.CreateValue(argument),
                                   options),
               cancel)
      .Wait();
}

// The int32 members first, first + 1, and so on.
inline Value Numbers(int64_t count, int first = 0) {
  std::vector<Value> members;
  for (int i = 0; i < count; ++i) members.emplace_back(first + i);
  return Value::AtClients(std::move(members), Type::Tensor(DType::kInt32));
}

// Gives 0 for 0, and never ends for an odd number.
inline Expr Endless(const Expr& n) {
  return While(n, [](const Expr& i) { return i % 2 > 0; }, [](const Expr& i) { return i + 2; });
}

}  // namespace muster::testing
