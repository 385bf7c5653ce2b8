#include "muster/sites/secure/masked_sinks.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/merge_analysis.h"
#include "muster/executors/support/secure_sums.h"
#include "muster/kernels/standard_ops.h"
#include "muster/sites/policy/tensors.h"

namespace muster::internal {
namespace {

// The tree with its tensors replaced by the next ones of `tensors`.
Value WithTensors(const Value& tree, std::span<Tensor>& tensors) {
  if (tree.is_tensor()) return std::move(std::exchange(tensors, tensors.subspan(1)).front());
  if (!tree.is_tuple()) return tree;
  std::vector<Value> elements;
  for (const Value& element : tree.elements()) elements.push_back(WithTensors(element, tensors));
  return Value::Tuple(std::move(elements), tree.names());
}

absl::Status NoSum() {
  return InvalidArgument(
      "secure aggregation can only add up, but this computation has an aggregate that is no sum, "
      "such as a minimum, a maximum or a fold in the clients' order");
}

}  // namespace

absl::StatusOr<MaskedSinks> MaskedSinks::Of(const Pass& pass, bool secure) {
  MaskedSinks masked;
  for (const Sink& sink : pass.sinks) {
    const bool is_secure_sum = sink.folds() && AccumulatesSecureSum(sink.accumulate());
    if (is_secure_sum || (secure && sink.kind != Sink::Kind::kCollect)) {
      MUSTER_RETURN_IF_ERROR(masked.Add(sink));
    } else {
      masked.sums_.emplace_back();
    }
  }
  return masked;
}

bool MaskedSinks::any() const { return std::ranges::count(flags(), true) > 0; }

std::vector<bool> MaskedSinks::flags() const {
  std::vector<bool> masked;
  for (const std::optional<Sum>& sum : sums_) masked.push_back(sum.has_value());
  return masked;
}

absl::Status MaskedSinks::Add(const Sink& sink) {
  if (sink.kind != Sink::Kind::kTree) return NoSum();
  const std::vector<Tensor> zeros = TensorsIn(sink.zero());
  std::optional<std::vector<bool>> summed;
  if (AccumulatesSecureSum(sink.accumulate())) {
    // The state is <sums, bounds>, with one bound for each sum.
    if (zeros.size() % 2 != 0) return NoSum();
    summed.emplace(zeros.size() / 2, true);
    summed->resize(zeros.size(), false);
  } else {
    summed = FindSummedLeaves(sink.zero(), sink.accumulate(), sink.merge(), *StandardOps());
    if (!summed) return NoSum();
  }
  for (size_t i = 0; i < zeros.size(); ++i) {
    if (!(*summed)[i]) continue;
    summands_.push_back({zeros[i].dtype(), zeros[i].shape()});
    if (!AccumulatesModularSum(sink.accumulate())) continue;
    const Tensor& modulus = zeros[zeros.size() / 2 + i];
    if (modulus.dtype() != DType::kUInt64 || modulus.size() != 1) return NoSum();
    summands_.back().modulus = modulus.scalar<uint64_t>();
  }
  sums_.push_back(Sum{sink.zero(), *std::move(summed)});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> MaskedSinks::TakeTerms(std::vector<Value>& values) const {
  std::vector<Tensor> terms;
  for (size_t sink = 0; sink < sums_.size(); ++sink) {
    if (!masks(sink)) continue;
    const std::vector<bool>& summed = sums_[sink]->summed;
    std::vector<Tensor> state = TensorsIn(std::exchange(values[sink], Value()));
    if (state.size() != summed.size()) return NoSum();
    for (size_t i = 0; i < state.size(); ++i) {
      if (summed[i]) terms.push_back(std::move(state[i]));
    }
  }
  return terms;
}

void MaskedSinks::SetResults(std::vector<absl::StatusOr<Tensor>> sums,
                             std::vector<SinkResult>& results) const {
  auto next = sums.begin();
  for (size_t sink = 0; sink < sums_.size(); ++sink) {
    if (!masks(sink)) continue;
    std::vector<Tensor> state = TensorsIn(sums_[sink]->zero);
    absl::Status status;
    for (size_t i = 0; i < state.size(); ++i) {
      if (!sums_[sink]->summed[i]) continue;
      absl::StatusOr<Tensor>& sum = *next++;
      status.Update(sum.status());
      if (sum.ok()) state[i] = *std::move(sum);
    }
    std::span<Tensor> tensors = state;
    results[sink].value = WithTensors(sums_[sink]->zero, tensors);
    if (!status.ok()) results[sink].Fail(0, std::move(status));
  }
}

}  // namespace muster::internal
