// Scaled dot-product attention. It works on a block of queries of one head at a time, so that the
// scores stay in the cache, and the gradient computes them again rather than store them all.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/nn/channels.h"
#include "muster/kernels/products/product.h"
#include "muster/kernels/products/transpose.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/float_functions.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

constexpr int64_t kQueriesOfBlock = 48;

// The inputs that both ops start with, and those that the gradient adds.
enum Input : uint8_t { kQueries, kKeys, kValues, kMask, kScale, kOutput, kLogSums, kGradient };

struct Sizes {
  static absl::StatusOr<Sizes> Of(const KernelContext& context) {
    const Tensor& q = context.input(kQueries);
    const Tensor& k = context.input(kKeys);
    if (q.rank() != 4 || k.rank() != 4 || k.dim(0) != q.dim(0) || k.dim(3) != q.dim(3) ||
        k.dim(2) == 0 || q.dim(2) % k.dim(2) != 0) {
      return InvalidArgument("queries of shape ", q.shape(), " do not fit keys of shape ",
                             k.shape(), "; each must be [batch, length, heads, width]");
    }
    MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kValues), k.shape(), "the values"));
    MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(kScale), 0, "the scale"));
    Sizes sizes = {q.dim(0), q.dim(1), k.dim(1), q.dim(2), k.dim(2), q.dim(3)};
    MUSTER_ASSIGN_OR_RETURN(sizes.mask,
                            StretchedLayout(context.input(kMask).shape(),
                                            {sizes.batch, sizes.heads, sizes.queries, sizes.keys}));
    return sizes;
  }

  int64_t batch, queries, keys, heads, key_heads, width;
  Layout mask;
};

// Some consecutive queries of one head, and the keys that any of them may see.
struct Block {
  int64_t first;
  int64_t rows;
  int64_t columns;
  int64_t first_row;  // Among all rows of [batch, queries, heads].
  int64_t mask_offset;
};

template <typename T>
struct Matrix {
  Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  const T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;
};

template <typename T>
T GreatestOf(const T* row, int64_t count) {
  std::array<T, 8> lanes;
  lanes.fill(-std::numeric_limits<T>::infinity());
  int64_t j = 0;
  for (; j + 8 <= count; j += 8) {
    for (int k = 0; k < 8; ++k) lanes[k] = lanes[k] < row[j + k] ? row[j + k] : lanes[k];
  }
  for (; j < count; ++j) lanes[0] = std::max(lanes[0], row[j]);
  return std::ranges::max(lanes);
}

// One head of keys and values of one sequence, and the heads of queries that share it.
template <typename T>
class Head {
 public:
  Head(const KernelContext& context, const Sizes& sizes, bool causal, int64_t index)
      : context_(context),
        sizes_(sizes),
        causal_(causal),
        sequence_(index / sizes.key_heads),
        head_(index % sizes.key_heads),
        key_offset_((sequence_ * sizes.keys * sizes.key_heads + head_) * sizes.width),
        scale_(context.input(kScale).scalar<T>()),
        transposed_keys_(Transposed(kKeys)),
        scores_(std::min(kQueriesOfBlock, sizes.queries) * sizes.keys) {}

  void Forward(T* output, T* log_sums) {
    ForEachBlock([&](const Block& block) {
      ComputeScores(block);
      RunVectorized<T>([&] {
        for (int64_t i = 0; i < block.rows; ++i) {
          log_sums[block.first_row + i * sizes_.heads] =
              Softmax(scores_.data() + i * block.columns, block.columns);
        }
      });
      MultiplyTo(output + block.first_row * sizes_.width, query_stride(), OfBlock(scores_, block),
                 KeyRows(kValues, block));
    });
  }

  // `dk` and `dv` start at zero.
  void Backward(T* dq, T* dk, T* dv) {
    const std::vector<T> transposed_values = Transposed(kValues);
    std::vector<T> dscores(scores_.size());
    ForEachBlock([&](const Block& block) {
      ComputeScores(block);
      MultiplyTo(dscores.data(), block.columns, QueryRows(kGradient, block),
                 {transposed_values.data(), sizes_.width, block.columns, sizes_.keys});
      RunVectorized<T>([&] {
        for (int64_t i = 0; i < block.rows; ++i) {
          SoftmaxGrad(block.first_row + i * sizes_.heads, scores_.data() + i * block.columns,
                      dscores.data() + i * block.columns, block.columns);
        }
      });
      MultiplyTo(dq + block.first_row * sizes_.width, query_stride(), OfBlock(dscores, block),
                 KeyRows(kKeys, block));
      MultiplyTo(dk + key_offset_, key_stride(), OfBlock(dscores, block).Transposed(),
                 QueryRows(kQueries, block), /*accumulate=*/true);
      MultiplyTo(dv + key_offset_, key_stride(), OfBlock(scores_, block).Transposed(),
                 QueryRows(kGradient, block), /*accumulate=*/true);
    });
  }

 private:
  int64_t query_stride() const { return sizes_.heads * sizes_.width; }
  int64_t key_stride() const { return sizes_.key_heads * sizes_.width; }
  const T* data(Input input) const { return context_.input(input).template data<T>(); }

  Matrix<T> QueryRows(Input input, const Block& block) const {
    return {data(input) + block.first_row * sizes_.width, block.rows, sizes_.width, query_stride()};
  }
  Matrix<T> KeyRows(Input input, const Block& block) const {
    return {data(input) + key_offset_, block.columns, sizes_.width, key_stride()};
  }
  static Matrix<T> OfBlock(const std::vector<T>& values, const Block& block) {
    return {values.data(), block.rows, block.columns, block.columns};
  }

  std::vector<T> Transposed(Input input) const {
    std::vector<T> out(sizes_.width * sizes_.keys);
    TransposeMatrix(sizes_.keys, sizes_.width, data(input) + key_offset_, {key_stride()},
                    out.data(), {sizes_.keys});
    return out;
  }

  // A product fails only when the run is cancelled, which the caller finds out for itself.
  void MultiplyTo(T* out, int64_t stride, Matrix<T> a, Matrix<T> b, bool accumulate = false) const {
    const DepthRun all = {.length = a.columns};
    const Product<T> product = {.rows = a.rows,
                                .columns = b.columns,
                                .depth = {&all, 1},
                                .a = a.data,
                                .a_rows = {a.row_stride},
                                .a_step = a.column_stride,
                                .b = b.data,
                                .b_step = b.row_stride,
                                .c = out,
                                .c_rows = {stride},
                                .epilogue = {.addend = accumulate ? out : nullptr}};
    Multiply<T>(RunOf(context_), {&product, 1}).IgnoreError();
  }

  void ForEachBlock(absl::FunctionRef<void(const Block&)> visit) const {
    const int64_t sharing = sizes_.heads / sizes_.key_heads;
    const Integers& mask = sizes_.mask.strides;
    for (int64_t head = head_ * sharing; head < (head_ + 1) * sharing; ++head) {
      for (int64_t first = 0; first < sizes_.queries; first += kQueriesOfBlock) {
        if (RunOf(context_).cancel.cancelled()) return;
        const int64_t rows = std::min(kQueriesOfBlock, sizes_.queries - first);
        visit({.first = first,
               .rows = rows,
               .columns = causal_ ? std::min(sizes_.keys, first + rows) : sizes_.keys,
               .first_row = (sequence_ * sizes_.queries + first) * sizes_.heads + head,
               .mask_offset = sequence_ * mask[0] + head * mask[1] + first * mask[2]});
      }
    }
  }

  void ComputeScores(const Block& block) {
    MultiplyTo(scores_.data(), block.columns, QueryRows(kQueries, block),
               {transposed_keys_.data(), sizes_.width, block.columns, sizes_.keys});
    const Integers& strides = sizes_.mask.strides;
    RunVectorized<T>([&, scale = scale_, columns = block.columns] {
      for (int64_t i = 0; i < block.rows; ++i) {
        T* const row = scores_.data() + i * columns;
        const T* const mask = data(kMask) + block.mask_offset + i * strides[2];
        if (strides[3] == 0) {
          const T shift = *mask;
          for (int64_t j = 0; j < columns; ++j) row[j] = row[j] * scale + shift;
        } else {
          for (int64_t j = 0; j < columns; ++j) row[j] = row[j] * scale + mask[j];
        }
        const int64_t visible = causal_ ? std::min(columns, block.first + i + 1) : columns;
        std::fill(row + visible, row + columns, -std::numeric_limits<T>::infinity());
      }
    });
  }

  // Turns scores into probabilities, and gives the logarithm of the sum of their exponentials. As
  // in PyTorch, all of those are zero if the whole row is masked.
  static T Softmax(T* row, int64_t count) {
    T greatest = GreatestOf(row, count);
    if (greatest == -std::numeric_limits<T>::infinity()) greatest = 0;
    for (int64_t j = 0; j < count; ++j) row[j] -= greatest;
    ExpRow(row, row, count);
    const T sum = Channels::SumOf<T>(count, [row](int64_t j) { return row[j]; });
    if (sum == 0) return 0;
    const T share = 1 / sum;
    for (int64_t j = 0; j < count; ++j) row[j] *= share;
    return greatest + std::log(sum);
  }

  // Turns scores into probabilities, and the gradient of those into that of the unscaled scores.
  void SoftmaxGrad(int64_t query, T* row, T* gradient, int64_t count) const {
    const T log_sum = data(kLogSums)[query];
    for (int64_t j = 0; j < count; ++j) row[j] -= log_sum;
    ExpRow(row, row, count);
    const T* const output = data(kOutput) + query * sizes_.width;
    const T* const doutput = data(kGradient) + query * sizes_.width;
    const T mean =
        Channels::SumOf<T>(sizes_.width, [=](int64_t j) { return output[j] * doutput[j]; });
    const T scale = scale_;
    for (int64_t j = 0; j < count; ++j) gradient[j] = row[j] * (gradient[j] - mean) * scale;
  }

  const KernelContext& context_;
  const Sizes& sizes_;
  bool causal_;
  int64_t sequence_;
  int64_t head_;
  int64_t key_offset_;
  T scale_;
  std::vector<T> transposed_keys_;
  std::vector<T> scores_;
};

// Calls run(head), where `head` is a Head<T>.
template <typename Run>
absl::Status ForEachHead(const KernelContext& context, const Sizes& sizes, bool causal, Run run) {
  const Tensor& queries = context.input(kQueries);
  if (queries.size() == 0 || sizes.keys == 0) return absl::OkStatus();
  const double operations =
      4 * static_cast<double>(queries.size()) * static_cast<double>(sizes.keys);
  return Dispatch(kWideFloats, queries.dtype(), [&]<typename T>() {
    return ForEachTile(RunOf(context), sizes.batch * sizes.key_heads, operations,
                       [&](int64_t index) { run(Head<T>(context, sizes, causal, index)); });
  });
}

absl::Status Attention(KernelContext& context, bool causal) {
  MUSTER_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Of(context));
  const Tensor& q = context.input(kQueries);
  MUSTER_ASSIGN_OR_RETURN(Tensor output, Tensor::Zeros(q.dtype(), q.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor log_sums, Tensor::Zeros(q.dtype(), q.shape().Axes(0, 3)));
  MUSTER_RETURN_IF_ERROR(ForEachHead(context, sizes, causal, [&]<typename T>(Head<T>&& head) {
    head.Forward(output.mutable_data<T>(), log_sums.mutable_data<T>());
  }));
  context.SetOutput(0, std::move(output));
  context.SetOutput(1, std::move(log_sums));
  return absl::OkStatus();
}

absl::Status AttentionGrad(KernelContext& context, bool causal) {
  MUSTER_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Of(context));
  const Shape& shape = context.input(kQueries).shape();
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kOutput), shape, "the output"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kLogSums), shape.Axes(0, 3), "log_sums"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kGradient), shape, "the gradient"));
  std::array<Tensor, 3> gradients;
  for (const Input i : {kQueries, kKeys, kValues}) {
    const Tensor& input = context.input(i);
    MUSTER_ASSIGN_OR_RETURN(gradients[i], Tensor::Zeros(input.dtype(), input.shape()));
  }
  MUSTER_RETURN_IF_ERROR(ForEachHead(context, sizes, causal, [&]<typename T>(Head<T>&& head) {
    head.Backward(gradients[kQueries].mutable_data<T>(), gradients[kKeys].mutable_data<T>(),
                  gradients[kValues].mutable_data<T>());
  }));
  for (const Input i : {kQueries, kKeys, kValues}) context.SetOutput(i, std::move(gradients[i]));
  return absl::OkStatus();
}

template <auto kKernel>
Kernel MakeAttention(NodeInfo& node) {
  return Widening(
      Arithmetic::kFloats, AllInputs(node),
      [causal = node.Get("causal", false)](KernelContext& c) { return kKernel(c, causal); },
      node.num_outputs());
}

}  // namespace

void AddTorchAttentionOps(OpTable& ops) {
  ops.Add("TorchAttention", "queries, keys, values, mask, scale -> output, log_sums",
          MakeAttention<Attention>);
  ops.Add("TorchAttentionGrad",
          "queries, keys, values, mask, scale, output, log_sums, gradient -> queries_gradient, "
          "keys_gradient, values_gradient",
          MakeAttention<AttentionGrad>);
}

}  // namespace muster::internal
