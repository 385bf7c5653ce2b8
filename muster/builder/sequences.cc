#include "muster/builder/sequences.h"

#include <algorithm>

#include "muster/builder/internal/computation_writer.h"
#include "muster/builder/internal/graph_writer.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/math.h"
#include "muster/builder/support/element_attrs.h"

namespace muster {
namespace {

using internal::Components;
using internal::DTypesAttr;
using internal::Joined;
using internal::kAnyDType;
using internal::MakeTuple;
using internal::OperationSpec;
using internal::Purity;
using internal::TraceBody;
using internal::TracedBody;
using internal::Wire;
using internal::WiresOf;

absl::StatusOr<Type> ElementOf(std::string_view op, const Expr& sequence) {
  MUSTER_RETURN_IF_ERROR(sequence.status());
  if (sequence.type().is_sequence()) return sequence.type().element();
  return InvalidArgument(op, ": expected a sequence, not ", sequence.type());
}

absl::Status CheckTensors(std::string_view op, const Expr& x) {
  MUSTER_RETURN_IF_ERROR(x.status());
  if (x.type().Leaves().empty()) return InvalidArgument(op, ": expected tensors, not ", x.type());
  return internal::CheckLeaves(op, x.type(), kAnyDType);
}

Expr Int64Count(std::string_view op, const Expr& count) {
  const Expr wide = IsInteger(count.dtype()) ? Cast(count, DType::kInt64) : count;
  return internal::Conform(op, "the count", wide, Type::Tensor(DType::kInt64));
}

// Reading a sequence does whatever its stages do.
Purity PurityOfReading(const OperationSpec& spec) {
  Purity most = spec.purity;
  for (const Wire& input : spec.inputs) {
    if (input.type.is_sequence()) most = std::max(most, input.source->purity);
  }
  return most;
}

Expr AddStage(OperationSpec spec, const Type& element) {
  spec.attrs.merge(internal::ElementAttrs(element));
  if (spec.op == "TensorSliceDataset") {
    spec.attrs["Toutput_types"] = spec.attrs.extract("output_types").mapped();
  }
  spec.result = Type::Sequence(element);
  spec.purity = PurityOfReading(spec);
  return internal::AddOperation(std::move(spec));
}

Expr AddStage(std::string_view op, const std::vector<Expr>& inputs, const Type& element,
              Purity purity = Purity::kPure) {
  const Expr all = MakeTuple(inputs);
  if (!all.ok()) return all;
  return AddStage({.op = std::string(op), .inputs = WiresOf(all), .purity = purity}, element);
}

// A stage that calls a traced body on each element.
Expr AddCallingStage(std::string_view op, const Expr& sequence, const TracedBody& body,
                     const Type& element) {
  MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(op));
  OperationSpec spec{.op = Concat(op, "Dataset"),
                     .attrs = {{"Targuments", DTypesAttr(body.captures)}},
                     .inputs = Joined(WiresOf(sequence), body.captures),
                     .constants = internal::ConstantsOf({&body, 1}),
                     .purity = body.purity()};
  MUSTER_ASSIGN_OR_RETURN(
      spec.attrs[op == "Filter" ? "predicate" : "f"],
      internal::WriteFunction(Joined(Components(body.parameter.value_or(Expr())), body.captures),
                              Components(body.result), body.effects, spec.library));
  return AddStage(std::move(spec), element);
}

Expr AddCountedStage(std::string_view op, const Expr& sequence, const Expr& count) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf(op, sequence));
  return AddStage(Concat(op, "Dataset"), {sequence, Int64Count(op, count)}, element);
}

// The type of one row of each tensor.
absl::StatusOr<Type> RowOf(std::string_view op, const Type& columns) {
  std::optional<int64_t> rows = PartialShape::kUnknown;
  for (const Type& leaf : columns.Leaves()) {
    const Shape& sizes = leaf.shape().sizes();
    rows = sizes.empty() ? std::nullopt : internal::MergeSizes(*rows, sizes[0]);
    if (!rows) {
      return InvalidArgument(op, ": expected tensors with equal numbers of rows, not ", columns);
    }
  }
  return internal::MapShapes(columns,
                             [](const PartialShape& shape) { return shape.sizes().AxesFrom(1); });
}

absl::StatusOr<TracedBody> TraceFold(std::string_view op, const Expr& sequence, const Expr& initial,
                                     const Body& step) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf(op, sequence));
  MUSTER_RETURN_IF_ERROR(CheckTensors(op, initial));
  return internal::TraceStep(op, initial.type(), element, step);
}

}  // namespace

Expr Slices(const Expr& columns) {
  MUSTER_RETURN_IF_ERROR(CheckTensors("Slices", columns));
  MUSTER_ASSIGN_OR_RETURN(const Type row, RowOf("Slices", columns.type()));
  return AddStage({.op = "TensorSliceDataset", .inputs = Components(columns)}, row);
}

Expr Count(const Expr& start, const Expr& limit) {
  return AddStage("RangeDataset",
                  {Int64Count("Count", start), Int64Count("Count", limit), int64_t{1}},
                  Type::Tensor(DType::kInt64));
}

Expr Generate(const Body& start, const Body& next, const Body& finish) {
  constexpr std::string_view kOp = "Generate";
  MUSTER_ASSIGN_OR_RETURN(const TracedBody starting, TraceBody(kOp, std::nullopt, start));
  MUSTER_RETURN_IF_ERROR(CheckTensors(kOp, starting.result));
  const Type& state = starting.result.type();
  MUSTER_ASSIGN_OR_RETURN(const TracedBody giving, TraceBody(kOp, state, next));
  MUSTER_RETURN_IF_ERROR(CheckTensors(kOp, giving.result));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody finishing, TraceBody(kOp, state, finish));

  OperationSpec spec{.op = "GeneratorDataset"};
  const auto add = [&](std::string_view role, const TracedBody& body,
                       const std::vector<Wire>& results) {
    MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(kOp));
    spec.inputs = Joined(std::move(spec.inputs), body.captures);
    spec.constants = Joined(std::move(spec.constants), internal::ConstantsOf({&body, 1}));
    spec.purity = std::max(spec.purity, body.purity());
    spec.attrs[Concat("T", role, "_func_args")] = DTypesAttr(body.captures);
    MUSTER_ASSIGN_OR_RETURN(spec.attrs[Concat(role, "_func")],
                            internal::WriteFunction(Joined(body.parameter_wires(), body.captures),
                                                    results, body.effects, spec.library));
    return absl::OkStatus();
  };
  MUSTER_RETURN_IF_ERROR(add("init", starting, WiresOf(starting.result)));
  MUSTER_RETURN_IF_ERROR(add("next", giving, Components(giving.result)));
  MUSTER_RETURN_IF_ERROR(add("finalize", finishing, WiresOf(finishing.result)));
  return AddStage(std::move(spec), giving.result.type());
}

Expr Map(const Expr& sequence, const Body& function) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("Map", sequence));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body, TraceBody("Map", element, function));
  MUSTER_RETURN_IF_ERROR(CheckTensors("Map", body.result));
  return AddCallingStage("Map", sequence, body, body.result.type());
}

Expr Filter(const Expr& sequence, const Body& predicate) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("Filter", sequence));
  MUSTER_ASSIGN_OR_RETURN(
      const TracedBody body,
      TraceBody("Filter", element, predicate, "the predicate", Type::Tensor(DType::kBool)));
  return AddCallingStage("Filter", sequence, body, element);
}

Expr FlatMap(const Expr& sequence, const Body& function) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("FlatMap", sequence));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body, TraceBody("FlatMap", element, function));
  MUSTER_ASSIGN_OR_RETURN(const Type inner, ElementOf("FlatMap", body.result));
  return AddCallingStage("FlatMap", sequence, body, inner);
}

Expr Batch(const Expr& sequence, int64_t size, bool drop_remainder) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("Batch", sequence));
  if (size < 1) return InvalidArgument("Batch: the size is ", size);
  return AddStage("BatchDatasetV2", {sequence, size, drop_remainder},
                  internal::Stacked(element, drop_remainder ? size : PartialShape::kUnknown));
}

Expr Unbatch(const Expr& sequence) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("Unbatch", sequence));
  MUSTER_ASSIGN_OR_RETURN(const Type row, RowOf("Unbatch", element));
  return AddStage("UnbatchDataset", {sequence}, row);
}

Expr Take(const Expr& sequence, const Expr& count) {
  return AddCountedStage("Take", sequence, count);
}
Expr Skip(const Expr& sequence, const Expr& count) {
  return AddCountedStage("Skip", sequence, count);
}
Expr Repeat(const Expr& sequence, const Expr& count) {
  return AddCountedStage("Repeat", sequence, count);
}

Expr Shuffle(const Expr& sequence, int64_t buffer_size, std::optional<int64_t> seed) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("Shuffle", sequence));
  if (buffer_size < 1) return InvalidArgument("Shuffle: the buffer size is ", buffer_size);
  // Two zeros mean no seed, so the second tells a seed of 0 from none.
  return AddStage("ShuffleDataset",
                  {sequence, buffer_size, seed.value_or(0), int64_t{seed ? 1 : 0}}, element,
                  Purity::kRandom);
}

Expr Chain(const Expr& first, const Expr& second) {
  MUSTER_RETURN_IF_ERROR(ElementOf("Chain", first).status());
  MUSTER_RETURN_IF_ERROR(ElementOf("Chain", second).status());
  const std::optional<Type> both = internal::GeneralizeTypes(first.type(), second.type());
  if (!both) return internal::CannotCombine("Chain", first, second, "the elements differ");
  return AddStage("ConcatenateDataset", {first, second}, both->element());
}

Expr Zip(const Expr& sequences) {
  if (!sequences.ok()) return sequences;
  if (sequences.elements().empty()) {
    return InvalidArgument("Zip: expected a tuple of sequences, not ", sequences.type());
  }
  std::vector<Expr> parts;
  std::vector<Type> elements;
  for (const Expr& part : sequences.elements()) {
    parts.push_back(part.type().is_tuple() ? Zip(part) : part);
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), ElementOf("Zip", parts.back()));
  }
  const Names& names = sequences.type().names();
  return AddStage({.op = "ZipDataset",
                   .attrs = {{"N", std::ssize(parts)}},
                   .inputs = Components(MakeTuple(parts, names))},
                  Type::Tuple(std::move(elements), names));
}

Expr Reduce(const Expr& sequence, const Expr& initial, const Body& step) {
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body, TraceFold("Reduce", sequence, initial, step));
  MUSTER_RETURN_IF_ERROR(body.CheckIsGraph("Reduce"));
  const Expr pair = body.parameter.value_or(Expr());
  const std::vector<Wire> state = WiresOf(pair[0]);
  OperationSpec spec{.op = "ReduceDataset",
                     .attrs = {{"Tstate", DTypesAttr(state)},
                               {"Targuments", DTypesAttr(body.captures)},
                               {"output_types", DTypesAttr(state)},
                               {"output_shapes", internal::ShapesAttr(state)}},
                     .inputs = Joined(WiresOf(MakeTuple({sequence, initial})), body.captures),
                     .constants = internal::ConstantsOf({&body, 1}),
                     .result = body.result.type(),
                     .purity = body.purity()};
  spec.purity = PurityOfReading(spec);
  MUSTER_ASSIGN_OR_RETURN(
      spec.attrs["f"],
      internal::WriteFunction(Joined(Joined(state, Components(pair[1])), body.captures),
                              WiresOf(body.result), body.effects, spec.library));
  return internal::AddOperation(std::move(spec));
}

Expr SequenceMap(const Expr& sequence, const Body& function) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("SequenceMap", sequence));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body, TraceBody("SequenceMap", element, function));
  MUSTER_RETURN_IF_ERROR(CheckTensors("SequenceMap", body.result));
  return internal::EmitIntrinsic("sequence_map",
                                 MakeTuple({internal::FunctionExpr(body), sequence}),
                                 Type::Sequence(body.result.type()));
}

Expr SequenceReduce(const Expr& sequence, const Expr& initial, const Body& step) {
  MUSTER_ASSIGN_OR_RETURN(const TracedBody body,
                          TraceFold("SequenceReduce", sequence, initial, step));
  const Type& state = body.result.type();
  return internal::EmitIntrinsic(
      "sequence_reduce",
      MakeTuple({sequence, internal::Retype(initial, state), internal::FunctionExpr(body)}), state);
}

Expr SequenceSum(const Expr& sequence) {
  MUSTER_ASSIGN_OR_RETURN(const Type element, ElementOf("SequenceSum", sequence));
  MUSTER_RETURN_IF_ERROR(
      internal::CheckKnownLeaves("SequenceSum", element, internal::kNumericDType));
  return internal::EmitIntrinsic("sequence_sum", sequence, element);
}

}  // namespace muster
