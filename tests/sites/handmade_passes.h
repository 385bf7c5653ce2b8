// Passes as a driver of any intentions could write them, and a site's audit log as its owner reads
// it.
#pragma once

#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/builder/support/reductions.h"
#include "muster/executors/support/passes/pass.h"
#include "muster/sites/site_value.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace muster::testing {

// The sink of federated_sum, over float32 members of this shape.
inline internal::Sink SumOf(int step, const Shape& shape = {}) {
  const Tensor zero = Must(Tensor::Zeros(DType::kFloat32, shape));
  const internal::Reduction sum =
      Must(internal::MakeReduction("federated_sum", Must(Value(zero).GetType())));
  return {.kind = internal::Sink::Kind::kTree,
          .step = step,
          .operands = {zero, sum.accumulate, sum.merge}};
}

inline internal::ClientStep Given(const Value& member) {
  return {.kind = internal::ClientStep::Kind::kGiven, .operands = {Value::Tuple({member})}};
}

// Sums function(<data,weight>), which is float32 of this shape. Its steps are the site's data, the
// weight that all sites get, their zip, and the map.
inline internal::Pass SumPass(const Value& data, const Value& function, const Value& weight = 1.0F,
                              const Shape& shape = {}) {
  using Kind = internal::ClientStep::Kind;
  return {.steps = {Given(data),
                    {.kind = Kind::kSame, .operands = {weight}},
                    {.kind = Kind::kZip, .inputs = {0, 1}},
                    {.kind = Kind::kMap, .inputs = {2}, .operands = {function}}},
          .sinks = {SumOf(3, shape)},
          .range = {.total = 1, .count = 1}};
}

// A function for SumPass, on data that has the one column x.
inline Computation OfRows(const std::function<Expr(const Expr&, const Expr&)>& body) {
  return Must(
      Build("<<x=float32[?]>,float32>", [&](const Expr& x) { return body(x[0][0], x[1]); }));
}

inline Computation WeightedTotal() {
  return OfRows([](const Expr& rows, const Expr& weight) { return Sum(rows) * weight; });
}

inline std::vector<std::string> AuditLines(const std::string& state_folder) {
  std::istringstream log(ReadBytes(state_folder + "/audit.jsonl"));
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);) lines.push_back(line);
  return lines;
}

}  // namespace muster::testing
