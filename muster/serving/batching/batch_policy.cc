#include "muster/serving/batching/batch_policy.h"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "muster/serving/batching/row_proof.h"
#include "muster/serving/batching/rows.h"
#include "muster/serving/internal/checks.h"

namespace muster::serving::internal {
namespace {

// Long enough for callers that were answered together to call again, and short beside a network's
// round trip.
constexpr absl::Duration kDefaultWait = absl::Milliseconds(2);

// Binding tries the proof with this for each unknown size. Most stacks of convolutions fit in it.
constexpr int64_t kSampleSize = 32;

constexpr size_t kMostRememberedShapes = 4096;

// Either option means nothing without batches.
bool TunesBatches(const BindOptions& options) { return options.max_wait || options.batch_size; }

BatchPolicy Unbatched(std::string_view obstacle) {
  return {.why_not = Concat("is not batched, because ", obstacle,
                            "; to batch it anyway, bind it with Batching::kOn, batched=True or ",
                            "--batch=on")};
}

// For a function that is batched because its binding asks.
BatchPolicy AsAsked(int64_t size, const BindOptions& options, ShortBatch short_batch) {
  const absl::Duration wait = options.max_wait.value_or(absl::InfiniteDuration());
  return {size, wait, wait == absl::InfiniteDuration() ? ShortBatch::kNever : short_batch};
}

// Proves one function for any shapes of its arguments. Safe on any thread.
class ShapeProofs {
 public:
  ShapeProofs(std::shared_ptr<Runtime> runtime, Computation function, int64_t rows)
      : runtime_(std::move(runtime)), function_(std::move(function)), rows_(rows) {}

  // `parameters` has an element for each argument, and no unknown size.
  RowProof Prove(const Type& parameters) const {
    const bool takes_tuple = function_.type()->parameter()->is_tuple();
    return ProveRowsSeparate(runtime_->engine, function_,
                             takes_tuple ? parameters : parameters.elements()[0], rows_);
  }

  Separation SeparationOf(const Value& batch) {
    std::vector<int64_t> shapes;
    AppendShapes(batch, /*first_axis=*/0, shapes);
    std::unique_lock lock(mutex_);
    if (const auto found = known_.find(shapes); found != known_.end()) return found->second;
    lock.unlock();
    const absl::StatusOr<Type> type = batch.GetType();
    const Separation separation = type.ok() ? Prove(*type).separation : Separation::kNone;
    lock.lock();
    if (known_.size() >= kMostRememberedShapes) known_.clear();
    known_.emplace(std::move(shapes), separation);
    return separation;
  }

 private:
  const std::shared_ptr<Runtime> runtime_;
  const Computation function_;
  const int64_t rows_;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, Separation> known_;
};

}  // namespace

absl::StatusOr<BatchPolicy> PolicyForCallable(const Signature& signature,
                                              const BindOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ChooseBatchSize(signature, options));
  if (size <= 1) return BatchPolicy{size};
  if (options.batching != Batching::kOn && !TunesBatches(options)) {
    return Unbatched("a callable may mix the rows of a batch");
  }
  return AsAsked(size, options, ShortBatch::kRealRows);
}

absl::StatusOr<BatchPolicy> PolicyForComputation(const std::shared_ptr<Runtime>& runtime,
                                                 const Computation& function, bool repeatable,
                                                 const Signature& signature,
                                                 const BindOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ChooseBatchSize(signature, options));
  if (size <= 1) return BatchPolicy{size};

  const auto proofs = std::make_shared<ShapeProofs>(runtime, function, size);
  const Type sample = WithKnownSizes(signature.parameters, size, kSampleSize);
  RowProof proof = proofs->Prove(sample);
  if (proof.separation == Separation::kComplete && !repeatable) {
    proof = {Separation::kResults, "it changes shared state"};
  }
  const bool asked = options.batching == Batching::kOn ||
                     (TunesBatches(options) && proof.separation == Separation::kResults);
  if (proof.separation != Separation::kComplete && !asked) return Unbatched(proof.obstacle);
  if (!repeatable) return AsAsked(size, options, ShortBatch::kRealRows);
  if (proof.separation == Separation::kNone) {
    return AsAsked(size, options, ShortBatch::kPaddedTwice);
  }

  const absl::Duration unless_given =
      proof.separation == Separation::kComplete ? kDefaultWait : absl::InfiniteDuration();
  BatchPolicy policy{size, options.max_wait.value_or(unless_given), ShortBatch::kPadded};
  // Where sizes are unknown, the sample's proof says nothing about the sizes that callers send.
  if (RowType(sample) != RowType(signature.parameters)) {
    policy.may_share_run = [proofs, needed = proof.separation](const Value& batch) {
      return proofs->SeparationOf(batch) >= needed;
    };
  }
  return policy;
}

}  // namespace muster::serving::internal
