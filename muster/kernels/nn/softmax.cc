#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/math/float_rows.h"
#include "muster/kernels/nn/channels.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

void ExpOfEach(const float* x, float* out, int64_t count) { ExpRow(x, out, count); }
void ExpOfEach(const double* x, double* out, int64_t count) {
  std::transform(x, x + count, out, [](double value) { return std::exp(value); });
}

template <typename T>
T SumOfRow(const T* row, int64_t classes) {
  return Channels::SumOf<T>(classes, [row](int64_t j) { return row[j]; });
}

// Rows of logits, of which there is at least one in each.
template <typename T>
struct Logits {
  Logits(const Tensor& input, Tensor& output)
      : classes(input.shape().back()),
        rows(input.size() / classes),
        x(input.data<T>()),
        y(output.mutable_data<T>()) {}

  // y = x - the largest of its row, so that its exponential cannot overflow.
  void Shift() const {
    RunVectorized<T>([*this] {
      for (int64_t first = 0; first < rows * classes; first += classes) {
        T largest = x[first];
        for (int64_t j = first; j < first + classes; ++j) largest = std::max(largest, x[j]);
        MUSTER_INDEPENDENT_ITERATIONS
        for (int64_t j = first; j < first + classes; ++j) y[j] = x[j] - largest;
      }
    });
  }

  // Turns the shifted logits into probabilities. Calls with_sum(row, the sum of its exponentials).
  template <typename WithSum>
  void Normalize(WithSum with_sum) const {
    ExpOfEach(y, y, rows * classes);
    RunVectorized<T>([*this, with_sum] {
      for (int64_t i = 0; i < rows; ++i) {
        T* const row = y + i * classes;
        const T sum = SumOfRow(row, classes);
        const T share = 1 / sum;
        for (int64_t j = 0; j < classes; ++j) row[j] *= share;
        with_sum(i, sum);
      }
    });
  }

  // The logarithm of the sum of the exponentials of one shifted row.
  T LogSumExp(int64_t row, std::vector<T>& scratch) const {
    scratch.resize(classes);
    ExpOfEach(y + row * classes, scratch.data(), classes);
    return std::log(SumOfRow(scratch.data(), classes));
  }

  int64_t classes;
  int64_t rows;
  const T* x;
  T* y;
};

// For an op that maps logits to a tensor of their shape. `finish` takes them shifted.
template <typename Finish>
Kernel LogitsOp(Finish finish) {
  return Widening(Arithmetic::kFloats, {0}, [finish](KernelContext& context) {
    MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(0), 1, "the logits"));
    Overwritten tensor(context.TakeInput(0));
    if (tensor.input().size() == 0) return tensor.MoveTo(context);
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, tensor.input().dtype(), [&]<typename T>() {
      const Logits<T> logits(tensor.input(), tensor.output());
      logits.Shift();
      finish(logits);
    }));
    return tensor.MoveTo(context);
  });
}

template <typename T>
void FinishLogSoftmax(const Logits<T>& logits) {
  std::vector<T> scratch;
  for (int64_t i = 0; i < logits.rows; ++i) {
    const T log_sum = logits.LogSumExp(i, scratch);
    for (int64_t j = 0; j < logits.classes; ++j) logits.y[i * logits.classes + j] -= log_sum;
  }
}

template <typename T>
void DenseCrossEntropy(const Logits<T>& logits, const T* labels, T* loss) {
  logits.Shift();
  std::vector<T> scratch;
  for (int64_t i = 0; i < logits.rows; ++i) {
    const T log_sum = logits.LogSumExp(i, scratch);
    const int64_t first = i * logits.classes;
    loss[i] = Channels::SumOf<T>(logits.classes, [&](int64_t j) {
      return labels[first + j] * (log_sum - logits.y[first + j]);
    });
  }
  logits.Normalize([](int64_t /*row*/, T /*sum*/) {});
  for (int64_t i = 0; i < logits.rows * logits.classes; ++i) logits.y[i] -= labels[i];
}

template <typename T>
void SparseCrossEntropy(const Logits<T>& logits, const int64_t* labels, T* loss) {
  const auto labelled = [&](int64_t i) -> T& { return logits.y[i * logits.classes + labels[i]]; };
  logits.Shift();
  for (int64_t i = 0; i < logits.rows; ++i) loss[i] = labelled(i);
  logits.Normalize([&](int64_t i, T sum) {
    loss[i] = std::log(sum) - loss[i];
    labelled(i) -= 1;
  });
}

absl::StatusOr<Tensor> Stretch(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(x.dtype(), shape));
  const BroadcastLoop loop(shape, {&x.shape()});
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    loop.ForEachRow([&](int64_t position, const BroadcastLoop::Offsets& from) {
      for (int64_t j = 0; j < loop.row_length(); ++j) {
        out.mutable_data<T>()[position + j] = x.data<T>()[from[0] + j * loop.step(0)];
      }
    });
  }));
  return out;
}

// Calls compute(logits, loss), which leaves the gradient in the logits, and sets both outputs.
template <typename Compute>
absl::Status CrossEntropy(KernelContext& context, Tensor features, Compute compute) {
  MUSTER_ASSIGN_OR_RETURN(Tensor loss, Tensor::Zeros(features.dtype(), {features.dim(0)}));
  Overwritten tensor(std::move(features));
  if (tensor.input().size() > 0) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, loss.dtype(), [&]<typename T>() {
      compute(Logits<T>(tensor.input(), tensor.output()), loss.mutable_data<T>());
    }));
  }
  context.SetOutput(0, std::move(loss));
  return tensor.MoveTo(context, 1);
}

absl::Status SoftmaxCrossEntropy(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape,
                          BroadcastShapes(context.input(0).shape(), context.input(1).shape()));
  if (shape.rank() != 2) {
    return InvalidArgument("the logits and labels must broadcast to a matrix, but have shapes ",
                           context.input(0).shape(), " and ", context.input(1).shape());
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor labels, Stretch(context.input(1), shape));
  MUSTER_ASSIGN_OR_RETURN(Tensor features, Stretch(context.TakeInput(0), shape));
  return CrossEntropy(context, std::move(features), [&]<typename T>(Logits<T> logits, T* loss) {
    DenseCrossEntropy(logits, labels.data<T>(), loss);
  });
}

absl::Status SparseSoftmaxCrossEntropy(KernelContext& context) {
  const Shape& shape = context.input(0).shape();
  const Tensor& given = context.input(1);
  if (shape.rank() != 2 || shape[1] == 0 || !IsInteger(given.dtype()) || given.rank() != 1 ||
      given.size() != shape[0]) {
    return InvalidArgument("expected a matrix of logits and an integer label for each row, got ",
                           context.input(0).TypeString(), " and ", given.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor labels, Cast(given, DType::kInt64));
  for (const int64_t label : labels.values<int64_t>()) {
    if (label < 0 || label >= shape[1]) {
      return InvalidArgument("the label ", label, " is outside the range [0, ", shape[1], ")");
    }
  }
  return CrossEntropy(context, context.TakeInput(0), [&]<typename T>(Logits<T> logits, T* loss) {
    SparseCrossEntropy(logits, labels.data<int64_t>(), loss);
  });
}

// TensorFlow rounds each square to 16 bits, and then its half. So in float16 a large value gives
// infinity, and small ones give nothing.
absl::Status NarrowL2Loss(KernelContext& context) {
  const Tensor& input = context.input(0);
  return Dispatch(kNarrowFloats, input.dtype(), [&]<typename T>() {
    const auto rounded = [](float x) { return static_cast<float>(T(x)); };
    double sum = 0;
    for (const T element : input.values<T>()) {
      const auto x = static_cast<float>(element);
      sum += rounded(rounded(x * x) / 2);
    }
    context.SetOutput(0, Tensor::Scalar(T(static_cast<float>(sum))));
  });
}

absl::Status L2Loss(KernelContext& context) {
  const Tensor& input = context.input(0);
  if (ElementSize(input.dtype()) == 2) return NarrowL2Loss(context);
  return Dispatch(kWideFloats, input.dtype(), [&]<typename T>() {
    // Blocks are added as doubles, so that errors stay small.
    static constexpr int64_t kBlock = 1024;
    double sum = 0;
    RunVectorized<T>([&sum, x = input.data<T>(), count = input.size()] {
      for (int64_t first = 0; first < count; first += kBlock) {
        sum += Channels::SumOf<T>(std::min(kBlock, count - first),
                                  [&](int64_t i) { return x[first + i] * x[first + i]; });
      }
    });
    context.SetOutput(0, Tensor::Scalar(static_cast<T>(sum / 2)));
  });
}

}  // namespace

void AddSoftmaxOps(OpTable& ops) {
  ops.Add("Softmax", "logits -> softmax", LogitsOp([]<typename T>(const Logits<T>& logits) {
            logits.Normalize([](int64_t /*row*/, T /*sum*/) {});
          }));
  ops.Add("LogSoftmax", "logits -> logsoftmax",
          LogitsOp([](const auto& logits) { FinishLogSoftmax(logits); }));
  ops.Add("SoftmaxCrossEntropyWithLogits", "features, labels -> loss, backprop",
          Widening(Arithmetic::kFloats, {0, 1}, SoftmaxCrossEntropy, 2));
  ops.Add("SparseSoftmaxCrossEntropyWithLogits", "features, labels -> loss, backprop",
          Widening(Arithmetic::kFloats, {0}, SparseSoftmaxCrossEntropy, 2));
  ops.Add("L2Loss", "t -> output", L2Loss);
}

}  // namespace muster::internal
