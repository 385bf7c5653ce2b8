// PyTorch's recurrent layers, with the loop over time unrolled. The sequences are packed: each step
// has a row for each of the first sequences, and the steps' rows follow one another.
#include <algorithm>

#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

enum Input : uint8_t { kRows, kHidden, kCell, kWeights, kProjection, kBias, kBatchSizes };
constexpr Input kSaved = kBias;  // In the gradient.

struct TimeStep {
  Value RowsOf(Value packed) const { return Slice(packed, 0, first_row, rows); }
  Value RunningOf(Value state) const { return Slice(state, 0, 0, rows); }

  // The sequences that have no row in this step keep their state.
  Value Update(Value state, Value running) const {
    return Concatenate({running, Slice(state, 0, rows, state.dim(0) - rows)}, 0);
  }

  int64_t first_row;
  int64_t rows;
};

std::vector<TimeStep> ReadSteps(const Call& c, bool reverse) {
  if (c[kBatchSizes].size() > internal::kMostUnrolledIterations) {
    Refuse(Concat("it has more than ", internal::kMostUnrolledIterations, " steps"));
  }
  std::vector<TimeStep> steps;
  int64_t taken = 0;
  for (const int64_t size : c.Integers(kBatchSizes)) {
    steps.push_back({taken, size});
    taken += size;
  }
  if (reverse) std::ranges::reverse(steps);
  return steps;
}

// The steps' values in the order of their rows.
Value Pack(Values by_step, bool reverse) {
  if (reverse) std::ranges::reverse(by_step);
  return Concatenate(by_step, 0);
}

template <size_t... kPart>
auto Columns(Value x, std::index_sequence<kPart...> /*parts*/) {
  const auto width = static_cast<int64_t>(x.dim(1) / sizeof...(kPart));
  return std::array{Slice(x, 1, kPart * width, width)...};
}

template <size_t kCount>
std::array<Value, kCount> Split(Value x) {
  return Columns(x, std::make_index_sequence<kCount>());
}

struct NextState {
  Value hidden;
  Value cell;
  Value saved;  // What the gradient reads, laid out as the CPU's kernel does.
};

// `inputs` and `products` are those of the input and of the hidden state, with a part for each
// gate.
NextState Advance(std::string_view kind, Value inputs, Value products, Value hidden, Value cell) {
  if (kind == "lstm") {
    const auto gates = Split<4>(inputs + products);
    const Value input = Sigmoid(gates[0]);
    const Value forget = Sigmoid(gates[1]);
    const Value candidate = Tanh(gates[2]);
    const Value output = Sigmoid(gates[3]);
    const Value next = forget * cell + input * candidate;
    return {output * Tanh(next), next,
            Concatenate({input, forget, candidate, output, cell, Tanh(next)}, 1)};
  }
  if (kind == "gru") {
    const auto x = Split<3>(inputs);
    const auto h = Split<3>(products);
    const Value reset = Sigmoid(x[0] + h[0]);
    const Value update = Sigmoid(x[1] + h[1]);
    const Value candidate = Tanh(x[2] + reset * h[2]);
    return {(hidden - candidate) * update + candidate, cell,
            Concatenate({reset, update, candidate, h[2], hidden}, 1)};
  }
  const Value next = kind == "relu" ? Max(inputs + products, 0) : Tanh(inputs + products);
  return {next, cell, next};
}

struct Gradients {
  Value inputs;
  Value products;
  Value cell;
  std::optional<Value> hidden;  // What reaches the old hidden state other than through a product.
};

Gradients Retreat(std::string_view kind, Value saved, Value dhidden, Value dcell) {
  if (kind == "lstm") {
    const auto [input, forget, candidate, output, old_cell, squashed] = Split<6>(saved);
    const Value total = dcell + dhidden * output * (1 - squashed * squashed);
    const Value gates = Concatenate(
        {total * candidate * input * (1 - input), total * old_cell * forget * (1 - forget),
         total * input * (1 - candidate * candidate), dhidden * squashed * output * (1 - output)},
        1);
    return {gates, gates, total * forget};
  }
  if (kind == "gru") {
    const auto [reset, update, candidate, product, old_hidden] = Split<5>(saved);
    const Value dcandidate = dhidden * (1 - update) * (1 - candidate * candidate);
    const Value dreset = dcandidate * product * reset * (1 - reset);
    const Value dupdate = dhidden * (old_hidden - candidate) * update * (1 - update);
    return {Concatenate({dreset, dupdate, dcandidate}, 1),
            Concatenate({dreset, dupdate, dcandidate * reset}, 1), dcell, dhidden * update};
  }
  const Value sum = kind == "relu" ? Select(saved <= 0, 0, dhidden) : dhidden * (1 - saved * saved);
  return {sum, sum, dcell};
}

Value Projected(const Call& c, Value x) {
  const bool projects = c.Get<std::string>("kind") == "lstm" && c[kProjection].size() > 0;
  return projects ? Product(x, c[kProjection]) : x;
}

Values Forward(const Call& c) {
  const auto kind = c.Get<std::string>("kind");
  const bool reverse = c.Get<bool>("reverse");
  Value hidden = c[kHidden];
  Value cell = c[kCell];
  Values products;
  Values old_hidden;
  Values old_cells;
  Values outputs;
  for (const TimeStep step : ReadSteps(c, reverse)) {
    old_hidden.push_back(step.RunningOf(hidden));
    old_cells.push_back(step.RunningOf(cell));
    products.push_back(Product(old_hidden.back(), c[kWeights]));
    const NextState next = Advance(kind, step.RowsOf(c[kRows]), products.back() + c[kBias],
                                   old_hidden.back(), old_cells.back());
    outputs.push_back(Projected(c, next.hidden));
    hidden = step.Update(hidden, outputs.back());
    cell = step.Update(cell, next.cell);
  }
  // The gates are computed again, for all steps at once, so that each step writes only its state.
  const Value previous = Pack(old_hidden, reverse);
  const NextState all = Advance(kind, c[kRows], Pack(products, reverse) + c[kBias], previous,
                                Pack(old_cells, reverse));
  return {Pack(outputs, reverse), hidden, cell, previous, all.saved};
}

Values Backward(const Call& c) {
  const auto kind = c.Get<std::string>("kind");
  const bool reverse = !c.Get<bool>("reverse");
  Value dhidden = c[kHidden];
  Value dcell = c[kCell];
  Values dstates;
  Values dinputs;
  Values dproducts;
  for (const TimeStep step : ReadSteps(c, reverse)) {
    dstates.push_back(step.RowsOf(c[kRows]) + step.RunningOf(dhidden));
    const Gradients d =
        Retreat(kind, step.RowsOf(c[kSaved]), Projected(c, dstates.back()), step.RunningOf(dcell));
    dinputs.push_back(d.inputs);
    dproducts.push_back(d.products);
    const Value carried = Product(d.products, c[kWeights]);
    dhidden = step.Update(dhidden, d.hidden ? carried + *d.hidden : carried);
    dcell = step.Update(dcell, d.cell);
  }
  return {Pack(dinputs, reverse), dhidden, dcell, Pack(dproducts, reverse), Pack(dstates, reverse)};
}

}  // namespace

Rules RecurrenceRules() {
  return {{"TorchRecurrence", Forward}, {"TorchRecurrenceGrad", Backward}};
}

}  // namespace muster::gpu::lowering
