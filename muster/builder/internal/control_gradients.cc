#include "muster/builder/internal/control_gradients.h"

#include <algorithm>
#include <utility>

#include "muster/builder/array.h"
#include "muster/builder/control.h"
#include "muster/builder/internal/backpropagation.h"
#include "muster/builder/internal/control_flow.h"

namespace muster::internal {
namespace {

using Kind = ControlFlow::Kind;

// One body of an operation, for which some of the operands vary.
class BodyView {
 public:
  BodyView(const Operation& operation, const Subgraph& body, const Positions& varying_operands)
      : body_(body) {
    size_t position = operation.inputs.size() - body.parameters.size();
    for (const Wire& wire : Joined(body.parameters, operation.constants)) {
      if (varying_operands.contains(position)) varying_.insert(wire.key());
      operands_.emplace(position++, wire);
    }
    varying_ = FindVarying(body.steps, std::move(varying_));
    for (size_t i = 0; i < body.results.size(); ++i) outputs_.emplace(i, body.results[i]);
    for (size_t i = 0; i < body.saved.size(); ++i) {
      outputs_.emplace(body.first_saved_output + i, body.saved[i]);
    }
  }

  Positions VaryingOutputs() const {
    Positions positions;
    for (const auto& [position, wire] : outputs_) {
      if (varying_.contains(wire.key())) positions.insert(position);
    }
    return positions;
  }

  // The floating-point operands that gradients of these outputs would reach.
  Positions Reached(const Positions& outputs) const {
    std::vector<Wire> roots;
    for (const auto& [position, wire] : outputs_) {
      if (outputs.contains(position)) roots.push_back(wire);
    }
    WireSet edge;
    for (const auto& [position, wire] : operands_) edge.insert(wire.key());
    const auto ends = [&](const Wire& wire) {
      return edge.contains(wire.key()) || !varying_.contains(wire.key());
    };
    WireSet found;
    for (const Wire& wire : FindAncestry(roots, {}, ends, Follow::kOperands).boundary) {
      if (varying_.contains(wire.key())) found.insert(wire.key());
    }
    Positions reached;
    for (const auto& [position, wire] : operands_) {
      const bool floating = wire.type.is_tensor() && IsFloating(wire.type.dtype());
      if (floating && found.contains(wire.key())) reached.insert(position);
    }
    return reached;
  }

  // Writes the body's backward pass into the open body. `saved` has a value for each wire on the
  // body's tape. Gives a tuple with the gradient of each operand in `wanted`.
  Expr PassBack(std::span<const Expr> operands, std::span<const Expr> saved,
                const GradientsByPosition& gradients, const Positions& wanted) const {
    MUSTER_ASSIGN_OR_RETURN(auto values, RunAgain(operands, saved));
    Backpropagation pass(varying_, std::move(values));
    for (const auto& [position, gradient] : gradients) {
      const auto output = outputs_.find(position);
      if (output != outputs_.end()) pass.Accumulate(output->second, gradient);
    }
    MUSTER_RETURN_IF_ERROR(pass.Run(body_.steps));
    std::vector<Expr> results;
    for (const size_t position : wanted) results.push_back(pass.GradientOf(operands_.at(position)));
    return MakeTuple(std::move(results));
  }

 private:
  // Copies the steps into the open body. A copy that no gradient reads is never written out.
  absl::StatusOr<std::map<Wire::Key, Expr>> RunAgain(std::span<const Expr> operands,
                                                     std::span<const Expr> saved) const {
    std::map<Wire::Key, Expr> values;
    for (const auto& [position, wire] : operands_) {
      if (operands[position].type().is_tensor()) values.emplace(wire.key(), operands[position]);
    }
    for (size_t i = 0; i < saved.size(); ++i) {
      MUSTER_RETURN_IF_ERROR(saved[i].status());
      values.insert_or_assign(body_.saved[i].key(), saved[i]);
    }
    const auto has_value = [&](const Wire& wire) {
      return wire.source->body == Operation::kAnyBody || values.contains(wire.key());
    };
    for (const OperationPtr& step : body_.steps) {
      // A step that only an effect needs may have inputs that the tape leaves out.
      if (!CanRunAgain(*step) || !std::ranges::all_of(step->inputs, has_value)) continue;
      OperationSpec copy = *step;
      for (Wire& input : copy.inputs) {
        if (input.source->body == Operation::kAnyBody) continue;
        input = WiresOf(Retype(values.at(input.key()), input.type))[0];
      }
      const Expr result = AddOperation(std::move(copy));
      MUSTER_RETURN_IF_ERROR(result.status());
      const std::vector<Wire> results = WiresOf(result);
      if (results.empty()) continue;
      for (const Wire& output : AllOutputs(results[0].source)) {
        values.emplace(Wire::Key(step.get(), output.index), FromWire(output));
      }
    }
    return values;
  }

  const Subgraph& body_;
  // By position: the wires inside the body that stand for the operands, and that give the outputs.
  std::map<size_t, Wire> operands_;
  std::map<size_t, Wire> outputs_;
  WireSet varying_;
};

Positions PositionsOf(const GradientsByPosition& gradients) {
  Positions positions;
  for (const auto& [position, gradient] : gradients) positions.insert(position);
  return positions;
}

absl::StatusOr<GradientsByPosition> AtPositions(const Positions& positions, const Expr& tuple) {
  MUSTER_RETURN_IF_ERROR(tuple.status());
  GradientsByPosition gradients;
  for (const size_t position : positions) {
    gradients.emplace(position, tuple.elements()[gradients.size()]);
  }
  return gradients;
}

// The states of a loop in which `states` holds from the start, and `next` spreads from one
// iteration to another.
Positions SpreadOverIterations(const ControlFlow& loop, Positions states,
                               const std::function<Positions(const Positions&)>& next) {
  for (size_t before = 0; before != states.size();) {
    before = states.size();
    const Positions more = next(states);
    states.insert(more.begin(), more.lower_bound(loop.num_states));
  }
  return states;
}

// A state varies if it does in any iteration.
Positions VaryingInLoop(const Operation& loop, const Positions& operands) {
  return SpreadOverIterations(*loop.control, operands, [&](const Positions& varying) {
    return BodyView(loop, loop.control->bodies[0], varying).VaryingOutputs();
  });
}

absl::StatusOr<GradientsByPosition> ThroughBranchesOrCall(const ControlBackward& back) {
  const ControlFlow& control = *back.operation.control;
  std::vector<BodyView> views;
  Positions wanted;
  for (const Subgraph& body : control.bodies) {
    views.emplace_back(back.operation, body, back.varying);
    wanted.merge(views.back().Reached(PositionsOf(back.gradients)));
  }
  std::vector<Body> backward;
  for (size_t i = 0; i < views.size(); ++i) {
    const Subgraph& body = control.bodies[i];
    const auto saved = std::span(back.outputs).subspan(body.first_saved_output, body.saved.size());
    backward.emplace_back(
        [&, i, saved] { return views[i].PassBack(back.operands, saved, back.gradients, wanted); });
  }
  if (control.kind == Kind::kCall) return AtPositions(wanted, CallFunction(Expr(), backward[0]));
  const Expr& selector = back.operands[0];
  return AtPositions(wanted, selector.dtype() == DType::kBool
                                 ? If(selector, backward[0], backward[1])
                                 : Case(selector, backward));
}

// A second loop visits the iterations from last to first. It carries the gradients of the states,
// and adds up those of what the step reads from outside.
absl::StatusOr<GradientsByPosition> ThroughLoop(const ControlBackward& back) {
  const ControlFlow& control = *back.operation.control;
  const Subgraph& step = control.bodies[0];
  const BodyView view(back.operation, step, VaryingInLoop(back.operation, back.varying));
  Positions wanted =
      SpreadOverIterations(control, PositionsOf(back.gradients),
                           [&](const Positions& seeds) { return view.Reached(seeds); });
  wanted.merge(view.Reached(wanted));

  std::vector<Expr> last;
  for (const size_t position : wanted) {
    const bool is_state = position < control.num_states;
    const Expr& like = is_state ? back.outputs[position] : back.operands[position];
    const auto given = is_state ? back.gradients.find(position) : back.gradients.end();
    last.push_back(
        Retype(given == back.gradients.end() ? ZerosLike(like) : given->second, like.type()));
  }
  const auto remain = [](const Expr& count, const Expr& /*gradients*/) { return count > 0; };
  const auto step_back = [&](const Expr& count, const Expr& carried) -> Expr {
    const Expr iteration = count - 1;
    std::vector<Expr> saved;
    for (const Wire& wire : step.saved) {
      const Expr& list = back.outputs[step.first_saved_output + saved.size()];
      saved.push_back(ReadFromTape(list, iteration, wire.type));
    }
    MUSTER_ASSIGN_OR_RETURN(const GradientsByPosition later, AtPositions(wanted, carried));
    const GradientsByPosition of_states(later.begin(), later.lower_bound(control.num_states));
    MUSTER_ASSIGN_OR_RETURN(
        const GradientsByPosition own,
        AtPositions(wanted, view.PassBack(back.operands, saved, of_states, wanted)));
    std::vector<Expr> next;
    for (const auto& [position, gradient] : own) {
      next.push_back(position < control.num_states ? gradient : later.at(position) + gradient);
    }
    return MakeTuple({iteration, Retype(MakeTuple(std::move(next)), carried.type())});
  };
  const Expr& iterations = back.outputs[step.results.size()];
  return AtPositions(wanted, While(MakeTuple({iterations, MakeTuple(last)}), remain, step_back)[1]);
}

}  // namespace

Positions VaryingOutputs(const Operation& operation, const Positions& operands) {
  const ControlFlow& control = *operation.control;
  Positions outputs;
  if (control.kind != Kind::kLoop) {
    for (const Subgraph& body : control.bodies) {
      outputs.merge(BodyView(operation, body, operands).VaryingOutputs());
    }
    return outputs;
  }
  // A loop that never runs gives its first state.
  const Positions varying = VaryingInLoop(operation, operands);
  outputs = BodyView(operation, control.bodies[0], varying).VaryingOutputs();
  outputs.insert(varying.begin(), varying.lower_bound(control.num_states));
  return outputs;
}

absl::StatusOr<GradientsByPosition> ControlGradients(const ControlBackward& back) {
  return back.operation.control->kind == Kind::kLoop ? ThroughLoop(back)
                                                     : ThroughBranchesOrCall(back);
}

}  // namespace muster::internal
