// The loop over time of one direction of a recurrent layer. The input's product and the gradients
// of all weights are single large products, so they are left to the graph around these ops.
//
// Sequences are packed as in PyTorch: step t has a row for each of the first batch_sizes[t]
// sequences, and the steps' rows follow one another.

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/packed_matrix.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/recurrent_cells.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

// In the gradient, the first three are the gradients of the first three outputs, the matrices are
// transposed, and `saved` takes the place of the bias.
enum Input : uint8_t { kRows, kHidden, kCell, kWeights, kProjection, kBias, kBatchSizes };
constexpr Input kSaved = kBias;

struct TimeStep {
  int64_t first_row;
  int64_t rows;
};

struct Sizes {
  template <typename Cell>
  static absl::StatusOr<Sizes> Of(const KernelContext& context) {
    for (const Input i : {kRows, kHidden, kCell, kProjection}) {
      MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(i), 2, "each state, row and matrix"));
    }
    const Tensor& hidden = context.input(kHidden);
    const Tensor& cell = context.input(kCell);
    const int64_t units = Cell::kHasCell ? cell.dim(1) : hidden.dim(1);
    const bool projects = Cell::kHasCell && context.input(kProjection).size() > 0;
    const int64_t width = projects ? hidden.dim(1) : units;
    if (units == 0 || width == 0 || units > context.input(kWeights).size()) {
      return InvalidArgument("states of shapes ", hidden.shape(), " and ", cell.shape(),
                             " do not fit weights of shape ", context.input(kWeights).shape());
    }
    MUSTER_RETURN_IF_ERROR(ExpectShape(hidden, {cell.dim(0), width}, "the hidden state"));
    return Sizes{context.input(kRows).dim(0), hidden.dim(0),        units,   width,
                 Cell::kGates * units,        Cell::kSaved * units, projects};
  }

  absl::StatusOr<std::vector<TimeStep>> ReadSteps(const Tensor& batch_sizes, bool reverse) const {
    MUSTER_RETURN_IF_ERROR(ExpectDType(batch_sizes, DType::kInt64, "batch_sizes"));
    std::vector<TimeStep> steps;
    int64_t taken = 0;
    for (const int64_t size : batch_sizes.values<int64_t>()) {
      if (size < 0 || size > (steps.empty() ? batch : steps.back().rows) || size > rows - taken)
        break;
      steps.push_back({taken, size});
      taken += size;
    }
    if (std::ssize(steps) != batch_sizes.size() || taken != rows) {
      return InvalidArgument("batch_sizes must start at no more than ", batch,
                             ", never rise, and add up to ", rows, ", but are ",
                             batch_sizes.ToString(20));
    }
    if (reverse) std::ranges::reverse(steps);
    return steps;
  }

  int64_t rows;
  int64_t batch;
  int64_t units;
  int64_t width;  // Of the hidden state. It differs from `units` only with a projection.
  int64_t gates;
  int64_t saved;
  bool projects;
};

template <size_t kCount>
absl::StatusOr<std::array<Tensor, kCount>> AllocateEach(DType dtype,
                                                        const std::array<Shape, kCount>& shapes) {
  std::array<Tensor, kCount> tensors;
  for (size_t i = 0; i < kCount; ++i) {
    MUSTER_ASSIGN_OR_RETURN(tensors[i], Tensor::Allocate(dtype, shapes[i]));
  }
  return tensors;
}

Tensor TakeWritable(KernelContext& context, Input input) {
  Tensor tensor = context.TakeInput(input);
  tensor.MakeUnique();
  return tensor;
}

template <typename T>
T* RowOf(Tensor& matrix, int64_t row) {
  return matrix.mutable_data<T>() + row * matrix.dim(1);
}

template <typename Cell, typename T>
absl::Status Forward(KernelContext& context, bool reverse) {
  MUSTER_ASSIGN_OR_RETURN(const Sizes s, Sizes::Of<Cell>(context));
  const Tensor& inputs = context.input(kRows);
  const Tensor& weights = context.input(kWeights);
  const Tensor& projection = context.input(kProjection);
  const Tensor& bias = context.input(kBias);
  MUSTER_RETURN_IF_ERROR(ExpectShape(inputs, {s.rows, s.gates}, "the inputs"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(weights, {s.width, s.gates}, "the weights"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(bias, {s.gates}, "the bias"));
  if (s.projects) {
    MUSTER_RETURN_IF_ERROR(ExpectShape(projection, {s.units, s.width}, "the projection"));
  }
  MUSTER_ASSIGN_OR_RETURN(const auto steps, s.ReadSteps(context.input(kBatchSizes), reverse));
  MUSTER_ASSIGN_OR_RETURN(auto tensors, AllocateEach<5>(kDTypeOf<T>, {{{s.rows, s.width},
                                                                       {s.rows, s.width},
                                                                       {s.rows, s.saved},
                                                                       {s.batch, s.gates},
                                                                       {s.batch, s.units}}}));
  auto& [outputs, previous, saved, products, unprojected] = tensors;
  Tensor hidden = TakeWritable(context, kHidden);
  Tensor cell = TakeWritable(context, kCell);
  PackedMatrix<T> by_weights(weights, std::ssize(steps));
  PackedMatrix<T> by_projection(projection, std::ssize(steps));

  for (const TimeStep step : steps) {
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    std::copy_n(hidden.data<T>(), step.rows * s.width, RowOf<T>(previous, step.first_row));
    MUSTER_RETURN_IF_ERROR(by_weights.Multiply(RunOf(context), step.rows, hidden.data<T>(),
                                               RowOf<T>(products, 0),
                                               {.addend = bias.data<T>(), .addend_is_row = true}));
    for (int64_t i = 0; i < step.rows; ++i) {
      const int64_t row = step.first_row + i;
      const CellStep<T> arrays = {s.units,
                                  inputs.data<T>() + row * s.gates,
                                  RowOf<T>(products, i),
                                  RowOf<T>(s.projects ? unprojected : hidden, i),
                                  RowOf<T>(cell, i),
                                  RowOf<T>(saved, row)};
      RunVectorized<T>([arrays] { Cell::Forward(arrays); });
    }
    if (s.projects) {
      MUSTER_RETURN_IF_ERROR(by_projection.Multiply(
          RunOf(context), step.rows, unprojected.template data<T>(), RowOf<T>(hidden, 0)));
    }
    std::copy_n(hidden.data<T>(), step.rows * s.width, RowOf<T>(outputs, step.first_row));
  }
  context.SetOutput(0, std::move(outputs));
  context.SetOutput(1, std::move(hidden));
  context.SetOutput(2, std::move(cell));
  context.SetOutput(3, std::move(previous));
  context.SetOutput(4, std::move(saved));
  return absl::OkStatus();
}

template <typename Cell, typename T>
absl::Status Backward(KernelContext& context, bool reverse) {
  MUSTER_ASSIGN_OR_RETURN(const Sizes s, Sizes::Of<Cell>(context));
  const Tensor& weights = context.input(kWeights);
  const Tensor& projection = context.input(kProjection);
  const Tensor& saved = context.input(kSaved);
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kRows), {s.rows, s.width}, "the gradient"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(weights, {s.gates, s.width}, "the weights"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(saved, {s.rows, s.saved}, "saved"));
  if (s.projects) {
    MUSTER_RETURN_IF_ERROR(ExpectShape(projection, {s.width, s.units}, "the projection"));
  }
  MUSTER_ASSIGN_OR_RETURN(const auto steps, s.ReadSteps(context.input(kBatchSizes), !reverse));
  MUSTER_ASSIGN_OR_RETURN(
      auto tensors,
      AllocateEach<3>(
          kDTypeOf<T>,
          {{{s.rows, s.gates}, {Cell::kSameGradients ? 0 : s.rows, s.gates}, {s.batch, s.units}}}));
  auto& [dinputs, own_dproducts, dunprojected] = tensors;
  Tensor& dproducts = Cell::kSameGradients ? dinputs : own_dproducts;
  Tensor dstates = TakeWritable(context, kRows);
  Tensor dhidden = TakeWritable(context, kHidden);
  Tensor dcell = TakeWritable(context, kCell);
  PackedMatrix<T> by_weights(weights, std::ssize(steps));
  PackedMatrix<T> by_projection(projection, std::ssize(steps));

  T* const carried = RowOf<T>(dhidden, 0);
  for (const TimeStep step : steps) {
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    T* const dstate = RowOf<T>(dstates, step.first_row);
    for (int64_t j = 0; j < step.rows * s.width; ++j) carried[j] = dstate[j] += carried[j];
    if (s.projects) {
      MUSTER_RETURN_IF_ERROR(
          by_projection.Multiply(RunOf(context), step.rows, carried, RowOf<T>(dunprojected, 0)));
    }
    for (int64_t i = 0; i < step.rows; ++i) {
      const int64_t row = step.first_row + i;
      const CellGradients<T> arrays = {s.units,
                                       RowOf<T>(dinputs, row),
                                       RowOf<T>(dproducts, row),
                                       RowOf<T>(s.projects ? dunprojected : dhidden, i),
                                       RowOf<T>(dcell, i),
                                       saved.data<T>() + row * s.saved};
      RunVectorized<T>([arrays] { Cell::Backward(arrays); });
    }
    MUSTER_RETURN_IF_ERROR(by_weights.Multiply(RunOf(context), step.rows,
                                               RowOf<T>(dproducts, step.first_row), carried,
                                               {.addend = Cell::kKeepsHidden ? carried : nullptr}));
  }
  context.SetOutput(0, dinputs);
  context.SetOutput(1, std::move(dhidden));
  context.SetOutput(2, std::move(dcell));
  context.SetOutput(3, dproducts);
  context.SetOutput(4, std::move(dstates));
  return absl::OkStatus();
}

template <typename Cell>
Kernel KernelOf(bool is_gradient, bool reverse) {
  const auto kernel = [is_gradient, reverse](KernelContext& context) {
    return Dispatch(kWideFloats, context.input(kRows).dtype(), [&]<typename T>() {
      return is_gradient ? Backward<Cell, T>(context, reverse) : Forward<Cell, T>(context, reverse);
    });
  };
  return Widening(Arithmetic::kFloats, {kRows, kHidden, kCell, kWeights, kProjection, kBias},
                  kernel, 5);
}

absl::StatusOr<Kernel> MakeRecurrence(NodeInfo& node) {
  const bool is_gradient = node.op().ends_with("Grad");
  const bool reverse = node.Get("reverse", false);
  const auto kind = node.Get<std::string>("kind");
  if (kind == "lstm") return KernelOf<LstmCell>(is_gradient, reverse);
  if (kind == "gru") return KernelOf<GruCell>(is_gradient, reverse);
  if (kind == "tanh") return KernelOf<SimpleCell<false>>(is_gradient, reverse);
  if (kind == "relu") return KernelOf<SimpleCell<true>>(is_gradient, reverse);
  return InvalidArgument("the kind must be lstm, gru, tanh or relu, but is ", Quote(kind));
}

}  // namespace

void AddTorchRecurrenceOps(OpTable& ops) {
  ops.Add("TorchRecurrence",
          "inputs, hidden, cell, weights, projection, bias, batch_sizes -> outputs, last_hidden, "
          "last_cell, previous, saved",
          MakeRecurrence);
  ops.Add("TorchRecurrenceGrad",
          "outputs_gradient, last_hidden_gradient, last_cell_gradient, weights, projection, saved, "
          "batch_sizes -> inputs_gradient, hidden_gradient, cell_gradient, products_gradient, "
          "states_gradient",
          MakeRecurrence);
}

}  // namespace muster::internal
