// Ops that choose among things that they are given: rows to shuffle, and classes to draw.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "muster/kernels/random/distributions.h"
#include "muster/kernels/random/streams.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

absl::StatusOr<Tensor> Shuffle(const Draw& draw) {
  const Tensor& value = draw.parameter(0);
  if (value.size() <= 1 || value.dim(0) == 1) return value;
  const int64_t rows = value.dim(0);
  const int64_t row_size = value.size() / rows;
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  Philox stream = draw.stream;
  Tensor out = Tensor::Like(value);
  for (int64_t row = 0; row < rows; ++row) {
    std::swap(order[row], order[row + stream.NextWord() % (rows - row)]);
    CopyElements(value, order[row] * row_size, row_size, out, row * row_size);
  }
  return out;
}

// One word for each row but the last.
uint64_t ReserveForShuffle(const Draw& /*draw*/, const Tensor& output) {
  return output.size() <= 1 ? 0 : Philox::BlocksFor(output.dim(0) - 1);
}

// Replaces logits with the running sums of their weights. One that is not finite weighs nothing.
void Accumulate(std::span<double> logits) {
  double largest = std::numeric_limits<double>::lowest();
  for (const double logit : logits) {
    if (std::isfinite(logit)) largest = std::max(largest, logit);
  }
  double total = 0;
  for (double& logit : logits) {
    if (std::isfinite(logit)) total += std::exp(logit - largest);
    logit = total;
  }
}

absl::Status ExpectLogits(const Tensor& logits) {
  if (IsFloating(logits.dtype()) && logits.rank() == 2 && logits.dim(1) > 0) {
    return absl::OkStatus();
  }
  return InvalidArgument("logits must be a matrix of floats with a column or more, but is ",
                         logits.TypeString());
}

absl::StatusOr<Tensor> DrawClasses(const Draw& draw) {
  constexpr int64_t kSamplesBetweenChecks = 1 << 16;
  MUSTER_RETURN_IF_ERROR(ExpectLogits(draw.parameter(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count,
                          ReadScalar<int32_t>(draw.parameter(1), "num_samples"));
  if (draw.dtype != DType::kInt32 && draw.dtype != DType::kInt64) {
    return InvalidArgument("output_dtype must be int32 or int64, but is ", draw.dtype);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor logits, Cast(draw.parameter(0), DType::kFloat64));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kInt64, {logits.dim(0), count}));
  logits.MakeUnique();
  Philox stream = draw.stream;
  for (int64_t i = 0; i < out.size(); ++i) {
    if (i % kSamplesBetweenChecks == 0) MUSTER_RETURN_IF_ERROR(draw.context.CheckCancelled());
    const auto sums =
        logits.mutable_values<double>().subspan(i / count * logits.dim(1), logits.dim(1));
    if (i % count == 0) Accumulate(sums);
    const uint32_t high = stream.NextWord();
    const double target = UnitDouble(high, stream.NextWord()) * sums.back();
    out.mutable_data<int64_t>()[i] = std::ranges::upper_bound(sums, target) - sums.begin();
  }
  return Cast(std::move(out), draw.dtype);
}

// Each row's samples are rounded up to whole blocks, and each takes two words.
uint64_t ReserveForClasses(const Draw& /*draw*/, const Tensor& output) {
  const uint64_t samples = Philox::BlocksFor(output.dim(1)) * Philox::kBlockWords;
  return output.dim(0) * samples * 2 * kBlocksPerSample;
}

}  // namespace

void AddSelectionOps(OpTable& ops) {
  constexpr DTypeAttr kClasses = {"output_dtype", DType::kInt64};
  AddRandomOp(ops, "RandomShuffle", "value", Shuffle, {}, ReserveForShuffle);
  AddRandomOp(ops, "StatelessShuffle", "value, key, counter, alg", Shuffle);
  AddRandomOp(ops, "Multinomial", "logits, num_samples", DrawClasses, kClasses, ReserveForClasses);
  AddRandomOp(ops, "StatelessMultinomial", "logits, num_samples, seed", DrawClasses, kClasses);
}

}  // namespace muster::internal
