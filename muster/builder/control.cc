#include "muster/builder/control.h"

#include <algorithm>

#include "muster/builder/internal/control_flow.h"
#include "muster/builder/internal/graph_writer.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/trace.h"
#include "muster/kernels/standard_ops.h"

namespace muster {
namespace {

using internal::Conform;
using internal::DTypesAttr;
using internal::Joined;
using internal::OperationSpec;
using internal::Purity;
using internal::Subgraph;
using internal::TraceBody;
using internal::TracedBody;
using internal::Wire;
using internal::WiresOf;
using internal::WriteFunction;

absl::Status CheckState(std::string_view op, const Expr& state) {
  MUSTER_RETURN_IF_ERROR(state.status());
  for (const Type& leaf : state.type().Leaves()) {
    if (!leaf.is_tensor() && !leaf.is_sequence()) {
      return InvalidArgument(op, ": expected tensors and sequences, not ", state.type());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<FunctionName> Write(const Subgraph& body, std::vector<GraphFunction>& library) {
  return WriteFunction(body.parameters, body.results, body.effects, library);
}

// The type of whichever result comes. Plain numbers follow the first branch that has no such number
// in their place.
absl::StatusOr<Type> UnifyResults(std::string_view op, std::vector<TracedBody>& branches) {
  std::vector<Expr> model = internal::LeavesOf(branches[0].result);
  for (const TracedBody& branch : branches) {
    const std::vector<Expr> leaves = internal::LeavesOf(branch.result);
    for (size_t i = 0; i < std::min(model.size(), leaves.size()); ++i) {
      if (internal::ExprState::Of(model[i]).number && leaves[i].dtype() != DType::kInt32)
        model[i] = leaves[i];
      if (internal::ExprState::Of(model[i]).number && !internal::ExprState::Of(leaves[i]).number)
        model[i] = leaves[i];
    }
  }
  std::optional<Type> unified;
  for (TracedBody& branch : branches) {
    std::vector<Expr> leaves = internal::LeavesOf(branch.result);
    for (size_t i = 0; i < std::min(model.size(), leaves.size()); ++i) {
      leaves[i] = internal::Adopt(op, leaves[i], model[i].dtype());
    }
    branch.result = internal::FromLeaves(branch.result.type(), leaves);
    MUSTER_RETURN_IF_ERROR(branch.result.status());
    const Type earlier = unified.value_or(branch.result.type());
    unified = internal::GeneralizeTypes(earlier, branch.result.type());
    if (!unified) {
      return InvalidArgument(op, ": one branch gives ", earlier, " and another ",
                             branch.result.type());
    }
  }
  return unified.value_or(Type());
}

// What If and Case share. The names of the branches are in the attribute "branches".
absl::StatusOr<OperationSpec> Branch(std::string_view op, const Expr& selector,
                                     const std::vector<Body>& bodies) {
  MUSTER_RETURN_IF_ERROR(selector.status());
  if (bodies.empty()) return InvalidArgument(op, ": there are no branches");
  OperationSpec spec;
  std::vector<TracedBody> branches;
  for (const Body& body : bodies) {
    MUSTER_ASSIGN_OR_RETURN(branches.emplace_back(), TraceBody(op, std::nullopt, body));
    MUSTER_RETURN_IF_ERROR(branches.back().CheckIsGraph(op));
    spec.purity = std::max(spec.purity, branches.back().purity());
  }
  MUSTER_ASSIGN_OR_RETURN(spec.result, UnifyResults(op, branches));
  const std::vector<Wire> captures = internal::CapturesOf(branches);
  std::vector<FunctionName> names;
  std::vector<Subgraph> functions;
  for (const TracedBody& branch : branches) {
    functions.emplace_back(branch, captures);
    MUSTER_ASSIGN_OR_RETURN(names.emplace_back(), Write(functions.back(), spec.library));
  }
  spec.constants = internal::ConstantsOf(branches);
  spec.control = internal::MakeBranches(std::move(functions));
  const std::vector<Wire> results = WiresOf(internal::Retype(branches[0].result, spec.result));
  spec.op = Concat(spec.purity == Purity::kPure ? "Stateless" : "", op);
  spec.inputs = Joined(WiresOf(selector), captures);
  spec.attrs = {{"Tin", DTypesAttr(captures)},
                {"Tout", DTypesAttr(results)},
                {"output_shapes", internal::ShapesAttr(results)},
                {"branches", names}};
  return spec;
}

}  // namespace

Expr If(const Expr& condition, const Body& then, const Body& otherwise) {
  const Expr selector = Conform("If", "the condition", condition, Type::Tensor(DType::kBool));
  MUSTER_ASSIGN_OR_RETURN(OperationSpec spec, Branch("If", selector, {then, otherwise}));
  const Attr names = spec.attrs.extract("branches").mapped();
  spec.attrs["then_branch"] = names.As<std::vector<Attr>>()->front();
  spec.attrs["else_branch"] = names.As<std::vector<Attr>>()->back();
  spec.attrs["Tcond"] = DType::kBool;
  return internal::AddOperation(std::move(spec));
}

Expr Case(const Expr& index, const std::vector<Body>& branches) {
  const Expr selector = Conform("Case", "the index", index, Type::Tensor(DType::kInt32));
  MUSTER_ASSIGN_OR_RETURN(OperationSpec spec, Branch("Case", selector, branches));
  return internal::AddOperation(std::move(spec));
}

Expr While(const Expr& initial, const Body& condition, const Body& step) {
  constexpr std::string_view kOp = "While";
  MUSTER_RETURN_IF_ERROR(CheckState(kOp, initial));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body,
                          internal::TraceStep(kOp, initial.type(), std::nullopt, step));
  const Type& state = body.result.type();
  MUSTER_ASSIGN_OR_RETURN(const TracedBody test, TraceBody(kOp, state, condition, "the condition",
                                                           Type::Tensor(DType::kBool)));
  MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(kOp));
  MUSTER_RETURN_IF_ERROR(test.CheckIsGraph(kOp));

  // What the bodies read from outside goes round the loop unchanged.
  const std::vector<Wire> captures = internal::CapturesOf(std::vector{body, test});
  OperationSpec spec{.inputs = Joined(WiresOf(internal::Retype(initial, state)), captures),
                     .result = Type::Tuple({state, internal::TupleOfWires(captures).type()}),
                     .purity = std::max(body.purity(), test.purity())};
  spec.op = spec.purity == Purity::kPure ? "StatelessWhile" : "While";
  spec.attrs = {{"T", DTypesAttr(spec.inputs)},
                {"output_shapes", internal::ShapesAttr(spec.inputs)}};
  Subgraph test_function(test, captures);
  Subgraph body_function(body, captures);
  body_function.results = Joined(std::move(body_function.results), captures);
  MUSTER_ASSIGN_OR_RETURN(spec.attrs["cond"], Write(test_function, spec.library));
  MUSTER_ASSIGN_OR_RETURN(spec.attrs["body"], Write(body_function, spec.library));
  spec.constants = internal::ConstantsOf({&body, 1});
  spec.control =
      internal::MakeLoop(std::move(body_function), std::move(test_function), state.Leaves().size());
  return internal::AddOperation(std::move(spec))[0];
}

Expr CallFunction(const Expr& argument, const Body& function) {
  constexpr std::string_view kOp = "CallFunction";
  MUSTER_RETURN_IF_ERROR(CheckState(kOp, argument));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body, TraceBody(kOp, argument.type(), function));
  MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(kOp));
  OperationSpec spec{.inputs = Joined(WiresOf(argument), body.captures),
                     .result = body.result.type(),
                     .purity = body.purity()};
  spec.op = spec.purity == Purity::kPure ? "PartitionedCall" : "StatefulPartitionedCall";
  spec.attrs = {{"Tin", DTypesAttr(spec.inputs)}, {"Tout", DTypesAttr(WiresOf(body.result))}};
  spec.constants = internal::ConstantsOf({&body, 1});
  spec.control = internal::MakeCall(Subgraph(body, body.captures));
  MUSTER_ASSIGN_OR_RETURN(spec.attrs["f"], Write(spec.control->bodies[0], spec.library));
  return internal::AddOperation(std::move(spec));
}

void Assert(const Expr& condition, std::string_view message) {
  internal::Emit("Assert",
                 {Conform("Assert", "the condition", condition, Type::Tensor(DType::kBool)),
                  Constant(std::string(message))},
                 {{"T", std::vector{DType::kString}}}, Type(), Purity::kEffect);
}

Expr RawOp(std::string_view op, const std::vector<Expr>& inputs, Attrs attrs, const Type& result,
           const std::map<std::string, OpFunction>& functions) {
  if (op.empty()) return InvalidArgument("RawOp: the op has no name");
  const Expr all = internal::MakeTuple(inputs);
  MUSTER_RETURN_IF_ERROR(CheckState(op, all));
  if (result.Contains(Type::Kind::kFederated) || result.Contains(Type::Kind::kFunction) ||
      result.Contains(Type::Kind::kPlacement)) {
    return InvalidArgument(op, ": an op gives tensors and sequences, not ", result);
  }
  const Op* const known = StandardOps()->Find(op);
  const bool pure = known != nullptr && known->traits.pure();
  OperationSpec spec{.op = std::string(op),
                     .attrs = std::move(attrs),
                     .raw = true,
                     .inputs = WiresOf(all),
                     .result = result,
                     .purity = pure ? Purity::kPure : Purity::kEffect};
  for (const auto& [name, function] : functions) {
    MUSTER_ASSIGN_OR_RETURN(const TracedBody body,
                            TraceBody(op, function.parameter, function.body));
    MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(op));
    if (!body.captures.empty()) {
      return InvalidArgument(op, ": the function ", Quote(name), " reads ", body.captures[0].type,
                             " from outside; make that an input of the op");
    }
    spec.constants = Joined(std::move(spec.constants), internal::ConstantsOf({&body, 1}));
    MUSTER_ASSIGN_OR_RETURN(
        spec.attrs[name],
        WriteFunction(body.parameter_wires(), WiresOf(body.result), body.effects, spec.library));
  }
  return internal::AddOperation(std::move(spec));
}

}  // namespace muster
