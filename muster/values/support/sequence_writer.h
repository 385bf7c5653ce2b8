#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "muster/values/sequence.h"

namespace muster::internal {

// Writes the graph of a sequence in a normal form, so that sequences that differ only in their data
// have one digest. Data is bound from outside, nodes are named by position and functions by
// content, attributes that carry only metadata are dropped, and declared shapes keep only their
// ranks.
//
// Each method that adds a node gives its name, which later nodes take as an input.
class SequenceWriter {
 public:
  explicit SequenceWriter(int producer = Graph::kDefaultProducer) : producer_(producer) {}

  // The name that the node added in this place has, or will have.
  static std::string NodeName(size_t position);

  std::string Bind(Tensor tensor);

  // Adds a node that names no function.
  std::string Add(std::string op, std::vector<std::string> inputs, Attrs attrs = {});

  // Adds a node with the functions that it needs from `library`. Fails with INVALID_ARGUMENT if one
  // is missing, calls itself, or calls others more than kMaxNesting deep.
  absl::StatusOr<std::string> Copy(std::string_view op, std::vector<std::string> inputs,
                                   const Attrs& attrs, const Graph& library);

  Sequence Finish(std::string dataset, std::optional<Type> element_type) &&;

 private:
  absl::Status Import(std::string_view op, const Attrs& attrs, const Graph& library, Node& out);
  absl::StatusOr<Attr> ImportAttr(const Attr& attr, const Graph& library);
  absl::StatusOr<std::string> ImportFunction(std::string_view name, const Graph& library);

  int producer_;
  std::vector<Node> nodes_;
  std::vector<Tensor> bound_;
  std::vector<GraphFunction> functions_;
  absl::flat_hash_set<Digest> function_digests_;
  // New names, by library and old name.
  absl::flat_hash_map<std::pair<Digest, std::string>, std::string> imported_;
  int import_depth_ = 0;
};

}  // namespace muster::internal
