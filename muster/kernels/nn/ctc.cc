// Connectionist temporal classification (Graves et al., 2006): the loss of a row of labels that are
// not aligned with the steps of the logits, and the likeliest labels. Labels are sparse tensors.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// The logarithm of a sum, from those of its terms.
double LogAdd(double a, double b) {
  if (a == kNever || b == kNever) return a == kNever ? b : a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// The first input and the last.
struct Logits {
  static absl::StatusOr<Logits> Read(const KernelContext& context) {
    const Tensor& input = context.input(0);
    if (!IsFloating(input.dtype()) || input.rank() != 3 || input.dim(0) == 0 || input.dim(2) == 0) {
      return InvalidArgument("the logits must be floats for some steps, a batch and some classes, ",
                             "but are ", input.TypeString());
    }
    MUSTER_ASSIGN_OR_RETURN(Integers lengths,
                            ReadIntegers(context.input(context.num_inputs() - 1), "the lengths"));
    const auto fits = [&](int64_t length) { return length >= 0 && length <= input.dim(0); };
    if (context.input(context.num_inputs() - 1).shape() != Shape{input.dim(1)} ||
        !std::ranges::all_of(lengths, fits)) {
      return InvalidArgument("the lengths ", ListToString(lengths), " do not fit logits of shape ",
                             input.shape());
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor values, Cast(input, DType::kFloat64));
    return Logits{std::move(values), std::move(lengths), input.dim(1), input.dim(2)};
  }

  int64_t Offset(int64_t step, int64_t row) const { return (step * batch + row) * classes; }
  std::span<const double> At(int64_t step, int64_t row) const {
    return values.values<double>().subspan(Offset(step, row), classes);
  }

  Tensor values;  // float64[steps, batch, classes]
  Integers lengths;
  int64_t batch;
  int64_t classes;
};

// The paths through one row's labels. Its states are the labels, with a blank before and after
// each.
struct Lattice {
  // Whether a path may go from this state to the one `jump` further on.
  bool Allows(int64_t from, int64_t jump) const {
    if (from < 0 || from + jump >= std::ssize(states)) return false;
    const bool is_label = from % 2 == 1;
    if (jump == 0) return merges || !is_label;
    return jump == 1 || (is_label && !(merges && states[from] == states[from + 2]));
  }

  // `gradient` is that of all the logits. At each step it first holds the log-probabilities.
  absl::StatusOr<double> Loss(const KernelContext& context, double* gradient) const {
    const int64_t steps = logits.lengths[row];
    const int64_t count = std::ssize(states);
    const auto at = [&](int64_t step) { return gradient + logits.Offset(step, row); };
    MUSTER_ASSIGN_OR_RETURN(Tensor table, Tensor::Allocate(DType::kFloat64, {steps, count}));
    auto* const reach = table.mutable_data<double>();
    for (int64_t step = 0; step < steps; ++step) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      const std::span<const double> given = logits.At(step, row);
      const double total = std::accumulate(given.begin(), given.end(), kNever, LogAdd);
      std::ranges::transform(given, at(step), [&](double logit) { return logit - total; });
      for (int64_t s = 0; s < count; ++s) {
        double sum = step == 0 && s < 2 ? 0 : kNever;
        for (int64_t jump = 0; jump <= 2 && step > 0; ++jump) {
          if (Allows(s - jump, jump)) sum = LogAdd(sum, reach[(step - 1) * count + s - jump]);
        }
        reach[step * count + s] = sum + at(step)[states[s]];
      }
    }
    const double* const end = reach + steps * count;
    const double likelihood = count > 1 ? LogAdd(end[-1], end[-2]) : end[-1];

    std::vector<double> onward(count, kNever);  // From a state at the next step to the end.
    for (int64_t step = steps - 1; step >= 0; --step) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      std::vector<double> shares(logits.classes);
      for (int64_t s = 0; s < count && likelihood != kNever; ++s) {
        double sum = step == steps - 1 && s >= count - 2 ? 0 : kNever;
        for (int64_t jump = 0; jump <= 2; ++jump) {
          if (Allows(s, jump)) sum = LogAdd(sum, onward[s + jump]);
        }
        shares[states[s]] += std::exp(reach[step * count + s] + sum - likelihood);
        onward[s] = sum + at(step)[states[s]];
      }
      for (int64_t c = 0; c < logits.classes; ++c) at(step)[c] = std::exp(at(step)[c]) - shares[c];
    }
    return -likelihood;
  }

  const Logits& logits;
  int64_t row;
  std::vector<int64_t> states;
  bool merges;
};

struct CtcLoss {
  static absl::StatusOr<std::vector<Integers>> ReadLabels(const KernelContext& context,
                                                          int64_t batch) {
    MUSTER_ASSIGN_OR_RETURN(const SparseTensor labels,
                            SparseTensor::From(context.input(1), context.input(2),
                                               Tensor::Vector<int64_t>({batch, 1})));
    MUSTER_ASSIGN_OR_RETURN(const Integers values, ReadIntegers(labels.values, "the labels"));
    std::vector<Integers> rows(batch);
    for (int64_t i = 0; i < labels.count(); ++i) {
      const std::span<const int64_t> index = labels.index(i);
      if (index[0] < 0 || index[0] >= batch || index[1] < 0 ||
          (i > 0 && !std::ranges::lexicographical_compare(labels.index(i - 1), index))) {
        return InvalidArgument("the label index ", ListToString(index),
                               " is out of order or out of range");
      }
      rows[index[0]].push_back(values[i]);
    }
    return rows;
  }

  // The blank is the last class. Among the labels, it and what is above it pad the row's end.
  absl::StatusOr<std::vector<int64_t>> MakeStates(const Integers& labels, int64_t blank) const {
    if (labels.empty()) return InvalidArgument("each row must have labels");
    std::vector<int64_t> states = {blank};
    for (size_t i = 0; i < labels.size(); ++i) {
      if (labels[i] >= blank || (collapses && i > 0 && labels[i] == labels[i - 1])) continue;
      if (labels[i] < 0 || (i > 0 && labels[i - 1] >= blank)) {
        return InvalidArgument("labels must be from 0 to below ", blank, ", but are ",
                               ListToString(labels));
      }
      states.insert(states.end(), {labels[i], blank});
    }
    return states;
  }

  absl::Status operator()(KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(const Logits logits, Logits::Read(context));
    if (logits.batch == 0) return InvalidArgument("the batch must not be empty");
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Integers> labels, ReadLabels(context, logits.batch));
    MUSTER_ASSIGN_OR_RETURN(Tensor losses, Tensor::Zeros(DType::kFloat64, {logits.batch}));
    MUSTER_ASSIGN_OR_RETURN(Tensor gradient, Tensor::Zeros(DType::kFloat64, logits.values.shape()));
    for (int64_t row = 0; row < logits.batch; ++row) {
      MUSTER_ASSIGN_OR_RETURN(std::vector<int64_t> states,
                              MakeStates(labels[row], logits.classes - 1));
      const bool too_short = std::ssize(labels[row]) > logits.lengths[row];
      if (too_short && !skips_short) {
        return InvalidArgument("row ", row, " has ", labels[row].size(), " labels, but only ",
                               logits.lengths[row], " steps");
      }
      if (too_short || logits.lengths[row] == 0) continue;
      const Lattice lattice = {logits, row, std::move(states), merges};
      MUSTER_ASSIGN_OR_RETURN(losses.mutable_data<double>()[row],
                              lattice.Loss(context, gradient.mutable_data<double>()));
    }
    const DType dtype = context.input(0).dtype();
    return SetResults(context, {Cast(std::move(losses), dtype), Cast(std::move(gradient), dtype)});
  }

  bool collapses;
  bool merges;
  bool skips_short;
};

absl::Status DecodeGreedily(KernelContext& context, bool merges, int64_t blank) {
  MUSTER_ASSIGN_OR_RETURN(const Logits logits, Logits::Read(context));
  MUSTER_ASSIGN_OR_RETURN(Tensor costs, Tensor::Zeros(DType::kFloat64, {logits.batch, 1}));
  if (blank < -logits.classes || blank >= logits.classes) {
    return InvalidArgument("blank_index ", blank, " is not among ", logits.classes, " classes");
  }
  if (blank < 0) blank += logits.classes;
  std::vector<int64_t> indices;
  std::vector<int64_t> labels;
  int64_t longest = 0;
  for (int64_t row = 0; row < logits.batch; ++row) {
    int64_t previous = blank;
    int64_t length = 0;
    for (int64_t step = 0; step < logits.lengths[row]; ++step) {
      const std::span<const double> given = logits.At(step, row);
      const int64_t label = std::ranges::max_element(given) - given.begin();
      costs.mutable_data<double>()[row] -= given[label];
      const bool repeated = std::exchange(previous, label) == label;
      if (label == blank || (merges && repeated)) continue;
      indices.insert(indices.end(), {row, length++});
      labels.push_back(label);
    }
    longest = std::max(longest, length);
  }
  return SetResults(context,
                    {MakeIntegers(DType::kInt64, {std::ssize(labels), 2}, indices),
                     Tensor::Vector<int64_t>(labels), Tensor::Vector({logits.batch, longest}),
                     Cast(std::move(costs), context.input(0).dtype())});
}

Kernel MakeLoss(NodeInfo& node) {
  return CtcLoss{node.Get("preprocess_collapse_repeated", false),
                 node.Get("ctc_merge_repeated", true),
                 node.Get("ignore_longer_outputs_than_inputs", false)};
}

Kernel MakeGreedyDecoder(NodeInfo& node) {
  return [merges = node.Get("merge_repeated", false), blank = node.Get("blank_index", -1)](
             KernelContext& context) { return DecodeGreedily(context, merges, blank); };
}

}  // namespace

void AddCtcOps(OpTable& ops) {
  ops.Add("CTCLoss", "inputs, labels_indices, labels_values, sequence_length -> loss, gradient",
          MakeLoss);
  ops.Add("CTCGreedyDecoder",
          "inputs, sequence_length -> decoded_indices, decoded_values, decoded_shape, "
          "log_probability",
          MakeGreedyDecoder, {.shape_from_data = true});
}

}  // namespace muster::internal
