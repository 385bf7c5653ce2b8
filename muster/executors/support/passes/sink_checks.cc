#include "muster/executors/support/passes/sink_checks.h"

#include "muster/executors/eager/sequence_intrinsics.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/support/merge_analysis.h"
#include "muster/executors/support/secure_sums.h"
#include "muster/kernels/standard_ops.h"

namespace muster::internal {

bool IsSecureSum(const Sink& sink) {
  return sink.kind == Sink::Kind::kTree && AccumulatesSecureSum(sink.accumulate()) &&
         IsSecureSumPart(IntrinsicUri(sink.merge()));
}

bool IsAggregate(const Sink& sink) {
  if (sink.kind != Sink::Kind::kTree) return false;
  return IsSecureSum(sink) ||
         IsMergeSound(sink.zero(), sink.accumulate(), sink.merge(), *StandardOps());
}

bool IsSelfContainedIntrinsic(std::string_view uri) {
  return IsSequenceIntrinsic(uri) || IsSecureSumPart(uri);
}

}  // namespace muster::internal
