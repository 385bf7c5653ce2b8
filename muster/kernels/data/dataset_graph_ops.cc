// Datasets to and from serialized graphs.

#include "muster/engine/support/dataset.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/serialization/wire.h"

namespace muster::internal {
namespace {

absl::Status ToGraph(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Sequence sequence, DatasetToSequence(context.input(0), {}));
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, SerializeGraphDef(sequence.ToDatasetGraph()));
  return SetResult(context, Tensor::Scalar(std::move(bytes)));
}

absl::Status FromGraph(KernelContext& context) {
  const Tensor& bytes = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(bytes, DType::kString, "graph_def"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(bytes, 0, "graph_def"));
  MUSTER_ASSIGN_OR_RETURN(const Graph graph, ParseGraphDef(bytes.scalar<std::string>()));
  MUSTER_ASSIGN_OR_RETURN(const Sequence sequence, Sequence::FromDatasetGraph(graph, {}));
  return SetResult(context, SequenceToDataset(sequence, RunOf(context)));
}

}  // namespace

void AddDatasetGraphOps(OpTable& ops) {
  ops.Add("DatasetToGraphV2", "input_dataset -> graph", ToGraph,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  ops.Add("DatasetFromGraph", "graph_def -> handle", FromGraph,
          {.effect = OpEffect::kReadOnly,
           .duration = OpDuration::kUnbounded,
           .output = OpOutput::kDataset,
           .external = true});
}

}  // namespace muster::internal
