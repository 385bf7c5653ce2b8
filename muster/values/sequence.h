// Sequences: lazy, restartable and possibly endless.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/types/type.h"
#include "muster/values/graph.h"
#include "muster/values/tensor.h"

namespace muster {

class Value;

// A program that yields elements: a dataset graph, and the tensors that it starts from. Immutable,
// cheap to copy, and safe to share between threads. ReadSequence (muster/executors/context.h) gives
// the elements.
//
// The graph's `_Arg` node with index i stands for bound()[i], and its one `_Retval` node takes the
// dataset. Sequences that differ only in their data have one graph, and so share one plan. The
// dataset yields the leaves of an element in TensorFlow's order: named tuples sorted by name.
class Sequence {
 public:
  Sequence(Graph graph, std::vector<Tensor> bound, std::optional<Type> element_type)
      : content_(std::make_shared<const Content>(
            Content{std::move(graph), std::move(bound), std::move(element_type)})) {}

  // From a dataset graph that holds its data as constants, as TensorFlow writes one. Lifts the
  // constants out and normalises the names. Fails with INVALID_ARGUMENT without a `_Retval` node.
  static absl::StatusOr<Sequence> FromDatasetGraph(const Graph& graph,
                                                   std::optional<Type> element_type);

  // The rows of a tensor, or of each tensor in a nested tuple, without copying them. With a
  // `batch_size`, each element is that many rows, and the last may be shorter. Fails with
  // INVALID_ARGUMENT unless the tensors have the same number of rows.
  static absl::StatusOr<Sequence> FromSlices(const Value& columns,
                                             std::optional<int64_t> batch_size = std::nullopt);

  // These elements, which may differ in the sizes that the type leaves unknown. Fails with
  // INVALID_ARGUMENT for one that does not fit the type.
  static absl::StatusOr<Sequence> FromElements(const Type& element_type,
                                               std::span<const Value> elements);

  const Graph& graph() const { return content_->graph; }
  const std::vector<Tensor>& bound() const { return content_->bound; }

  // TFF's own worker leaves the type out of the sequences that it returns.
  const std::optional<Type>& element_type() const { return content_->element_type; }

  // The graph with the bound tensors put back as constants, which TensorFlow can load.
  Graph ToDatasetGraph() const;

 private:
  struct Content {
    Graph graph;
    std::vector<Tensor> bound;
    std::optional<Type> element_type;
  };
  std::shared_ptr<const Content> content_;
};

}  // namespace muster
