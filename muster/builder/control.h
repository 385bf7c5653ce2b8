// Branches, loops and functions inside a graph, and any op by its name.
//
// The bodies here may read any tensor, sequence, variable or queue from around them. They cannot
// use federated values, and can Call only what muster/builder/build.h says.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "muster/builder/expr.h"
#include "muster/values/graph.h"

namespace muster {

// Runs one of two bodies without parameters, as a scalar bool says. Their results may differ in
// shape, but not in dtype or structure.
Expr If(const Expr& condition, const Body& then, const Body& otherwise);

// Runs the branch that a scalar int32 picks, or the last if that is out of range.
Expr Case(const Expr& index, const std::vector<Body>& branches);

// Replaces the state with step(state) for as long as condition(state) holds, and gives the last.
// Sizes that a step changes become unknown; to find them, `step` may be traced more than once.
Expr While(const Expr& initial, const Body& condition, const Body& step);

// function(argument), kept as a function of the graph's library: equal ones are stored once.
Expr CallFunction(const Expr& argument, const Body& function);

// Fails the computation with INVALID_ARGUMENT and this message unless a scalar bool holds.
void Assert(const Expr& condition, std::string_view message);

// A function for an op's attribute. Its parameters are the leaves of `parameter`, its results are
// those of what the body gives, and it may read nothing else but constants.
struct OpFunction {
  Type parameter;
  Body body;
};

// Any op that is registered where the computation will run (`muster ops` lists the standard ones).
// The op's inputs are the leaves of `inputs`, and its outputs are the leaves of `result`.
//
// The builder takes the caller's word for the attributes and for the result's type. TensorFlow, and
// so TFF's own worker, also needs the attributes that name dtypes and counts, such as T and N. An
// op that has state, or that is not a standard one, always runs, in the order written.
Expr RawOp(std::string_view op, const std::vector<Expr>& inputs, Attrs attrs, const Type& result,
           const std::map<std::string, OpFunction>& functions = {});

}  // namespace muster
