#include "muster/serving/batching/row_proof.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "muster/base/support/overloaded.h"
#include "muster/base/support/subnormals.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/kernels/support/cast.h"
#include "muster/kernels/support/elements.h"
#include "muster/serving/batching/row_rules.h"
#include "muster/values/support/find_attr.h"

namespace muster::serving::internal {
namespace {

using ::muster::internal::AcceptsMissingInputs;
using ::muster::internal::Engine;
using ::muster::internal::FindAttr;
using ::muster::internal::FlowGraph;
using ::muster::internal::FlowNode;
using ::muster::internal::GraphLoader;
using ::muster::internal::Port;

// The most elements of an argument, so that a huge batch size does not exhaust memory in binding.
constexpr int64_t kLargestSample = int64_t{1} << 27;

// What holds of one tensor in every run.
struct Fact {
  enum class Kind : uint8_t {
    kMixed,     // Nothing is known.
    kMissing,   // It is on a branch that is never taken.
    kConstant,  // It is `value`.
    kCommon,    // It depends on no row, as a model's weights do not.
    kDrawn,     // It depends on no row, and on random numbers.
    kRows,      // `axis` divides evenly among the rows, and each part depends on no other row.
    kVariable,  // It is a handle. `dtype` and `shape` are those of the variable's value.
  };

  static Fact Mixed(std::string why) { return {.why = std::move(why)}; }
  static Fact Like(Kind kind, const Tensor& tensor) {
    return {.kind = kind, .dtype = tensor.dtype(), .shape = tensor.shape()};
  }
  static Fact Constant(const Tensor& tensor) {
    Fact fact = Like(Kind::kConstant, tensor);
    fact.value = tensor;
    return fact;
  }

  bool mixed() const { return kind == Kind::kMixed; }
  bool missing() const { return kind == Kind::kMissing; }
  bool constant() const { return kind == Kind::kConstant; }
  bool of_rows() const { return kind == Kind::kRows; }

  Kind kind = Kind::kMixed;
  DType dtype = DType::kInvalid;
  Shape shape;
  int axis = 0;
  Tensor value;
  std::string why;  // For kMixed: where the proof lost track.
};

using Kind = Fact::Kind;
using Facts = std::vector<Fact>;

// What is known of a value of the functional language around the graphs.
struct Term {
  Fact tensor = Fact::Mixed("a part of it is neither a graph nor a call of one");
  std::optional<std::vector<Term>> tuple;
  std::optional<Computation> leaf;
};

absl::StatusOr<Tensor> Ones(DType dtype, const Shape& shape) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor one,
                          dtype == DType::kString
                              ? Tensor::Scalar(std::string("1"))
                              : ::muster::internal::Cast(Tensor::Scalar(true), dtype));
  MUSTER_ASSIGN_OR_RETURN(Tensor ones, Tensor::Allocate(dtype, shape));
  ::muster::internal::RepeatElement(one, 0, ones.size(), ones, 0);
  return ones;
}

// Whether cutting the axis into `parts` gives equal tensors.
bool RepeatsAlong(const Tensor& tensor, int axis, int64_t parts) {
  if (tensor.size() == 0) return true;
  if (tensor.dim(axis) % parts != 0) return false;
  const int64_t outer = *tensor.shape().Axes(0, axis).ElementCount();
  const Tensor pieces = tensor.Reshaped({outer * parts, tensor.size() / outer / parts}).value();
  for (int64_t i = 0; i < outer * parts; ++i) {
    if (pieces.Row(i) != pieces.Row(i - i % parts)) return false;
  }
  return true;
}

std::string NameOf(const FlowNode& node) {
  return Concat("the ", node.op, " node ", Quote(node.name));
}

// Whether the op hands its inputs on, so that one which mixes rows need not spoil the others.
bool OnlyRoutes(OpRole role) {
  return role == OpRole::kPassesOn || role == OpRole::kSwitches || role == OpRole::kMerges ||
         role == OpRole::kCallsBranch;
}

// One pass over a function.
class Prover {
 public:
  // With `trust_variables`, what a variable holds is taken to depend on no row. The pass is then
  // void if it finds that it may have.
  Prover(Engine& engine, int64_t rows, bool trust_variables)
      : engine_(engine), rows_(rows), trust_variables_(trust_variables) {}

  RowProof Prove(const Computation& function, const Type& argument) {
    const Term result = Call(function, TermOf(argument));
    if (std::optional<std::string> why = FindMixing(result)) return {Separation::kNone, *why};
    if (obstacle_) return {Separation::kResults, *obstacle_};
    return {};
  }

  bool variables_may_hold_rows() const { return variables_may_hold_rows_; }

 private:
  Term TermOf(const Type& type) const {
    if (type.is_tuple()) {
      std::vector<Term> elements;
      for (const Type& element : type.elements()) elements.push_back(TermOf(element));
      return {.tuple = std::move(elements)};
    }
    const Shape& shape = type.shape().sizes();
    if (shape.ElementCount().value_or(kLargestSample + 1) > kLargestSample) {
      return {Fact::Mixed(Concat("a batch of ", type, " is too large to check"))};
    }
    return {{.kind = Kind::kRows, .dtype = type.dtype(), .shape = shape}};
  }

  // Says why a caller might get something other than its own row's result.
  std::optional<std::string> FindMixing(const Term& result) const {
    if (result.tuple) {
      for (const Term& element : *result.tuple) {
        if (std::optional<std::string> why = FindMixing(element)) return why;
      }
      return std::nullopt;
    }
    const Fact& fact = result.tensor;
    if (fact.mixed()) return fact.why;
    const bool has_rows = fact.shape.rank() > 0 && fact.shape[0] == rows_;
    if (has_rows && (fact.of_rows() ? fact.axis == 0 : IsAlikeForEachRow(fact, 0))) {
      return std::nullopt;
    }
    return "the first axis of a result does not follow that of the arguments";
  }

  // Whether a tensor that depends on no row treats all rows alike, if they meet along this axis.
  bool IsAlikeForEachRow(const Fact& fact, int axis) const {
    return fact.shape[axis] == 1 || fact.kind == Kind::kDrawn ||
           (fact.constant() && RepeatsAlong(fact.value, axis, rows_));
  }

  // The functional language. Only a graph can be passed around as a function, so no call recurses,
  // and each part of the computation is visited once.

  Term Evaluate(const Computation& part) {
    return std::visit(
        ::muster::internal::Overloaded{
            [&](const Computation::Leaf&) { return Term{.leaf = part}; },
            [&](const Computation::Literal& literal) {
              return Term{Fact::Constant(literal.value)};
            },
            [&](const Computation::Reference& reference) {
              const auto found = std::find_if(scope_.rbegin(), scope_.rend(), [&](const auto& one) {
                return one.first == reference.name;
              });
              return found != scope_.rend() ? found->second : Unknown();
            },
            [&](const Computation::Tuple& tuple) {
              std::vector<Term> elements;
              for (const Computation& one : tuple.elements) elements.push_back(Evaluate(one));
              return Term{.tuple = std::move(elements)};
            },
            [&](const Computation::Selection& selection) {
              const Term source = Evaluate(selection.source);
              const bool found = source.tuple && selection.index < source.tuple->size();
              return found ? (*source.tuple)[selection.index] : Unknown();
            },
            [&](const Computation::Block& block) {
              const size_t outer = scope_.size();
              for (const auto& local : block.locals) {
                scope_.emplace_back(local.name, Evaluate(local.value));
              }
              Term result = Evaluate(block.result);
              scope_.resize(outer);
              return result;
            },
            [&](const Computation::Call& call) {
              return Call(call.function, call.argument ? Evaluate(*call.argument) : Term());
            },
            [&](const auto&) { return Unknown(); }},
        part.form());
  }

  Term Call(const Computation& function, Term argument) {
    if (const auto* const lambda = function.As<Computation::Lambda>()) {
      scope_.emplace_back(lambda->parameter, std::move(argument));
      Term result = Evaluate(lambda->result);
      scope_.pop_back();
      return result;
    }
    const std::optional<Computation> leaf = Evaluate(function).leaf;
    if (!leaf) return Unknown();
    absl::StatusOr<Term> result = CallLeaf(*leaf->As<Computation::Leaf>(), argument);
    return result.ok() ? *std::move(result) : Unknown({Fact::Mixed(MessageOf(result.status()))});
  }

  // Code that the proof does not follow may do anything, to variables too.
  Term Unknown(Term term = {}) {
    variables_may_hold_rows_ = true;
    Note(term.tensor.why);
    return term;
  }

  static std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

  // Graphs.

  absl::StatusOr<Term> CallLeaf(const Computation::Leaf& leaf, const Term& argument) {
    ::muster::internal::GraphCut cut;
    Facts arguments;
    if (leaf.parameter) {
      cut.feeds = ::muster::internal::BoundTensors(*leaf.parameter);
      Feed(*leaf.parameter, argument, arguments);
    }
    cut.fetches = ::muster::internal::BoundTensors(leaf.result);
    if (!leaf.initializer.empty()) cut.targets = {leaf.initializer};
    GraphLoader loader(engine_, leaf.graph);
    MUSTER_ASSIGN_OR_RETURN(FlowGraph flow, ImportGraph(leaf.graph, cut, loader.ops()));
    MUSTER_ASSIGN_OR_RETURN(const Facts results, FollowGraph(loader, std::move(flow), arguments));
    const Fact* next = results.data();
    return Fetch(leaf.result, next);
  }

  static void Feed(const Binding& binding, const Term& term, Facts& arguments) {
    if (binding.kind != Binding::Kind::kTuple) return arguments.push_back(term.tensor);
    const bool fits = term.tuple && term.tuple->size() == binding.elements.size();
    for (size_t i = 0; i < binding.elements.size(); ++i) {
      Feed(binding.elements[i], fits ? (*term.tuple)[i] : Term(), arguments);
    }
  }

  static Term Fetch(const Binding& binding, const Fact*& next) {
    if (binding.kind != Binding::Kind::kTuple) return {*next++};
    std::vector<Term> elements;
    for (const Binding& element : binding.elements) elements.push_back(Fetch(element, next));
    return {.tuple = std::move(elements)};
  }

  absl::StatusOr<Facts> FollowGraph(GraphLoader& loader, FlowGraph flow, const Facts& arguments) {
    MUSTER_RETURN_IF_ERROR(Lower(flow, loader.ops()));

    std::vector<Facts> outputs(flow.nodes.size());
    const auto read = [&](const std::vector<Port>& ports) {
      Facts facts;
      for (const Port& port : ports) {
        // Only the edge that closes a loop comes from a later node.
        const Facts& source = outputs[port.node];
        facts.push_back(source.empty() ? Fact::Mixed("it has a loop") : source[port.output]);
      }
      return facts;
    };
    std::vector<bool> skipped(flow.nodes.size());
    for (size_t i = 0; i < flow.nodes.size(); ++i) {
      const FlowNode& node = flow.nodes[i];
      const Facts inputs = read(node.inputs);
      skipped[i] = !AcceptsMissingInputs(node.op) &&
                   (std::ranges::any_of(inputs, &Fact::missing) ||
                    std::ranges::any_of(node.after, [&](int other) { return skipped[other]; }));
      if (skipped[i]) {
        outputs[i] = Facts(node.num_outputs, {Kind::kMissing});
      } else if (node.op == ::muster::internal::kArgumentOp) {
        outputs[i] = {arguments.at(*FindAttr<int64_t>(node, "index"))};
      } else {
        outputs[i] = Visit(loader, node, inputs);
      }
    }
    return read(flow.results);
  }

  // Gives a fact for each output.
  Facts Visit(GraphLoader& loader, const FlowNode& node, const Facts& inputs) {
    absl::StatusOr<Facts> outputs = Follow(loader, node, inputs);
    if (outputs.ok() && std::ssize(*outputs) == node.num_outputs) return *std::move(outputs);
    const std::string why = outputs.ok() ? NameOf(node) + " is malformed"  //
                                         : MessageOf(outputs.status());
    // What a pure node computes does no harm until it is used. Keras's batch normalisation, for
    // one, takes the batch's mean even at inference.
    const Op* const op = loader.ops().Find(node.op);
    if (op == nullptr || !op->traits.pure()) {
      Note(why);
      variables_may_hold_rows_ = true;
    }
    return Facts(node.num_outputs, Fact::Mixed(why));
  }

  // The message of a failure says why the proof loses track here.
  absl::StatusOr<Facts> Follow(GraphLoader& loader, const FlowNode& node, const Facts& inputs) {
    const Op* const op = loader.ops().Find(node.op);
    if (op == nullptr) return MayMix(node);
    if (op->replaces) return InvalidArgument(NameOf(node), " runs an op that has been replaced");
    const OpFacts* const facts = FindOpFacts(node.op, op->traits);
    const auto mixed = std::ranges::find_if(inputs, &Fact::mixed);
    if (mixed != inputs.end() && (facts == nullptr || !OnlyRoutes(facts->role))) {
      return InvalidArgument(mixed->why);
    }
    if (op->traits.pure() && std::ranges::all_of(inputs, &Fact::constant)) {
      return Fold(loader, node, inputs);
    }
    if (facts == nullptr) return MayMix(node);
    switch (facts->role) {
      case OpRole::kDraws:
        Note(Concat(NameOf(node), " draws numbers that depend on a row's place in the batch"));
        [[fallthrough]];
      case OpRole::kComputes:
      case OpRole::kReshapes:
        return Compute(loader, node, *facts, inputs);
      case OpRole::kReadsShapes:
        return Fold(loader, node, inputs);
      case OpRole::kPassesOn:
        return inputs;
      case OpRole::kChecks:
        if (std::ranges::any_of(inputs, &Fact::of_rows)) Note(MessageOf(MayMix(node)));
        return Facts();
      case OpRole::kSwitches:
        return Switch(node, inputs);
      case OpRole::kMerges:
        return Merge(node, inputs);
      case OpRole::kCallsBranch:
        return CallBranch(loader, node, inputs);
      case OpRole::kMakesVariable:
        return MakeVariable(node);
      case OpRole::kReadsVariable:
        return ReadVariable(node, inputs[0]);
      case OpRole::kGathersFromVariable:
        return GatherFromVariable(loader, node, inputs);
      case OpRole::kWritesVariable:
        return WriteVariable(node, inputs[0], inputs[1]);
    }
    return MayMix(node);
  }

  static absl::Status MayMix(const FlowNode& node) {
    return InvalidArgument(NameOf(node), " may mix the rows of a batch");
  }

  // For a node whose outputs are the same in every run.
  absl::StatusOr<Facts> Fold(GraphLoader& loader, const FlowNode& node, const Facts& inputs) {
    MUSTER_ASSIGN_OR_RETURN(const Sample sample, RunOnSample(loader, node, inputs));
    Facts outputs;
    for (const Tensor& output : sample.outputs) outputs.push_back(Fact::Constant(output));
    return outputs;
  }

  absl::StatusOr<Facts> Compute(GraphLoader& loader, const FlowNode& node, const OpFacts& facts,
                                const Facts& inputs) {
    const auto count = static_cast<int>(inputs.size());
    for (int i = 0; i < count; ++i) {
      if (facts.fixed_inputs.Contains(i, count) && !inputs[i].constant()) return MayMix(node);
    }
    MUSTER_ASSIGN_OR_RETURN(const Sample sample, RunOnSample(loader, node, inputs));
    const bool drawn =
        facts.role == OpRole::kDraws || std::ranges::count(inputs, Kind::kDrawn, &Fact::kind) > 0;
    Facts outputs;
    for (const Tensor& output : sample.outputs) {
      Fact fact = Fact::Like(drawn ? Kind::kDrawn : Kind::kCommon, output);
      if (std::ranges::any_of(inputs, &Fact::of_rows)) {
        const std::optional<int> axis = FindRowAxis(
            {node, sample.inputs, output, static_cast<int>(outputs.size()), rows_}, facts, inputs);
        fact.kind = axis ? Kind::kRows : Kind::kMixed;
        fact.axis = axis.value_or(0);
        fact.why = MessageOf(MayMix(node));
      }
      outputs.push_back(std::move(fact));
    }
    return outputs;
  }

  // The axis of the output along which the rows lie. The rows of every input must arrive there, and
  // anything else that arrives there must be the same for each row.
  std::optional<int> FindRowAxis(const NodeSample& sample, const OpFacts& facts,
                                 const Facts& inputs) const {
    const auto count = static_cast<int>(inputs.size());
    std::optional<int> found;
    for (int i = 0; i < count; ++i) {
      const Fact& input = inputs[i];
      if (!input.of_rows()) continue;
      const std::optional<int> axis = facts.follow(sample, i, input.axis);
      if (!axis || *axis < 0 || *axis >= sample.output.rank()) return std::nullopt;
      if (axis != found.value_or(*axis)) return std::nullopt;
      found = axis;
      if (facts.role == OpRole::kReshapes) return found;
      if (sample.output.dim(*axis) != input.shape[input.axis]) return std::nullopt;
    }
    for (int i = 0; i < count; ++i) {
      if (facts.fixed_inputs.Contains(i, count)) continue;
      const Fact& input = inputs[i];
      for (int axis = 0; axis < input.shape.rank(); ++axis) {
        if (facts.follow(sample, i, axis) != found) continue;
        const bool fits = input.of_rows() ? axis == input.axis : IsAlikeForEachRow(input, axis);
        if (!fits) return std::nullopt;
      }
    }
    return found;
  }

  // Branches. Only one that a constant chooses is followed, as Keras's learning phase does.

  static absl::StatusOr<bool> ReadCondition(const FlowNode& node, const Fact& condition) {
    if (!condition.constant() || condition.dtype != DType::kBool || condition.shape.rank() != 0) {
      return MayMix(node);
    }
    return condition.value.scalar<bool>();
  }

  static absl::StatusOr<Facts> Switch(const FlowNode& node, const Facts& inputs) {
    MUSTER_ASSIGN_OR_RETURN(const bool taken, ReadCondition(node, inputs[1]));
    Facts outputs(2, {Kind::kMissing});
    outputs[taken ? 1 : 0] = inputs[0];
    return outputs;
  }

  static absl::StatusOr<Facts> Merge(const FlowNode& node, const Facts& inputs) {
    Facts outputs(2, {Kind::kMissing});
    for (int32_t i = 0; i < std::ssize(inputs); ++i) {
      if (inputs[i].missing()) continue;
      if (!outputs[0].missing()) return MayMix(node);
      outputs = {inputs[i], Fact::Constant(Tensor::Scalar(i))};
    }
    return outputs;
  }

  // The graph has compiled, so its functions neither recurse nor nest beyond max-call-depth.
  absl::StatusOr<Facts> CallBranch(GraphLoader& loader, const FlowNode& node, const Facts& inputs) {
    MUSTER_ASSIGN_OR_RETURN(const bool taken, ReadCondition(node, inputs[0]));
    const auto* const branch = FindAttr<FunctionName>(node, taken ? "then_branch" : "else_branch");
    if (branch == nullptr) return MayMix(node);
    MUSTER_ASSIGN_OR_RETURN(FlowGraph flow, loader.ImportFunction(branch->name));
    return FollowGraph(loader, std::move(flow), Facts(inputs.begin() + 1, inputs.end()));
  }

  // Variables. The order of reads and writes is ignored: either no write stores anything of the
  // rows, or no read is trusted.

  absl::StatusOr<Facts> MakeVariable(const FlowNode& node) {
    const auto* const dtype = FindAttr<DType>(node, "dtype");
    const auto* const shape = FindAttr<PartialShape>(node, "shape");
    if (dtype == nullptr || shape == nullptr || !shape->fully_known()) {
      return InvalidArgument(NameOf(node), " makes a variable of unknown shape");
    }
    return Facts{{.kind = Kind::kVariable, .dtype = *dtype, .shape = shape->sizes()}};
  }

  absl::StatusOr<Facts> ReadVariable(const FlowNode& node, Fact handle) const {
    if (handle.kind != Kind::kVariable) return MayMix(node);
    if (!trust_variables_) {
      return InvalidArgument(NameOf(node), " reads a variable that may hold other rows");
    }
    handle.kind = Kind::kCommon;
    return Facts{std::move(handle)};
  }

  absl::StatusOr<Facts> GatherFromVariable(GraphLoader& loader, const FlowNode& node,
                                           const Facts& inputs) {
    MUSTER_ASSIGN_OR_RETURN(const Facts value, ReadVariable(node, inputs[0]));
    const auto* const batch_dims = FindAttr<int64_t>(node, "batch_dims");
    const Tensor axis = Tensor::Scalar<int64_t>(batch_dims != nullptr ? *batch_dims : 0);
    FlowNode gather = node;
    gather.op = "GatherV2";
    gather.inputs.emplace_back();
    return Follow(loader, gather, {value[0], inputs[1], Fact::Constant(axis)});
  }

  static absl::StatusOr<Facts> WriteVariable(const FlowNode& node, const Fact& handle,
                                             const Fact& value) {
    if (handle.kind != Kind::kVariable || value.of_rows() || value.shape != handle.shape) {
      return MayMix(node);
    }
    return Facts();
  }

  // Samples.

  struct Sample {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  // Zeros stand in for what is not constant, since they are valid as indices. Where they are not
  // valid, as in a divisor, ones do.
  absl::StatusOr<Sample> RunOnSample(GraphLoader& loader, const FlowNode& node,
                                     const Facts& inputs) {
    if (std::ranges::count(inputs, Kind::kVariable, &Fact::kind) > 0) return MayMix(node);
    MUSTER_ASSIGN_OR_RETURN(const Kernel kernel, loader.MakeKernel(node));
    const auto run_with = [&](const auto& make) -> absl::StatusOr<Sample> {
      Sample sample;
      for (const Fact& input : inputs) {
        MUSTER_ASSIGN_OR_RETURN(sample.inputs.emplace_back(),
                                input.constant() ? input.value : make(input.dtype, input.shape));
      }
      const ::muster::internal::FlushSubnormals flush;
      const CancelToken never;
      ::muster::internal::RunContext run(engine_, never, RandomKey());
      MUSTER_ASSIGN_OR_RETURN(sample.outputs,
                              RunKernel(kernel, sample.inputs, node.num_outputs, run,
                                        loader.ops().TraitsOf(node.op).pure()));
      return sample;
    };
    absl::StatusOr<Sample> sample = run_with(Tensor::Zeros);
    if (!sample.ok()) sample = run_with(Ones);
    if (!sample.ok()) {
      return InvalidArgument(NameOf(node), " fails on a sample: ", MessageOf(sample.status()));
    }
    // An object, such as a list of tensors, is more than its dtype and shape tell.
    const auto is_plain = [](const Tensor& output) { return ElementSize(output.dtype()) > 0; };
    if (!std::ranges::all_of(sample->outputs, is_plain)) return MayMix(node);
    return sample;
  }

  void Note(const std::string& obstacle) {
    if (!obstacle_) obstacle_ = obstacle;
  }

  Engine& engine_;
  const int64_t rows_;
  const bool trust_variables_;
  bool variables_may_hold_rows_ = false;
  std::optional<std::string> obstacle_;  // The first.
  std::vector<std::pair<std::string, Term>> scope_;
};

}  // namespace

RowProof ProveRowsSeparate(Engine& engine, const Computation& function, const Type& argument,
                           int64_t rows) try {
  Prover trusting(engine, rows, /*trust_variables=*/true);
  const RowProof proof = trusting.Prove(function, argument);
  if (proof.separation == Separation::kNone || !trusting.variables_may_hold_rows()) return proof;
  return Prover(engine, rows, /*trust_variables=*/false).Prove(function, argument);
} catch (...) {
  return {Separation::kNone, std::string(StatusFromCurrentException().message())};
}

}  // namespace muster::serving::internal
