// Writes a plain graph with named nodes, of which a session runs any part (see
// docs/guides/cluster.md).
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"
#include "muster/values/graph.h"

namespace muster {
namespace internal {
struct GraphOutline;
}  // namespace internal

// Names the nodes of the graph that BuildGraph writes. A name is made of letters, digits and
// `_./-`, and may be used once. The leaves of a tuple are named "NAME/FIELD", or by position, as in
// "NAME/0". Call its methods in BuildGraph's body or in a target's, not in that of a loop or
// another function.
class GraphBuilder {
 public:
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  // Tensors that a step supplies under this name.
  Expr Feed(std::string_view name, const Type& type);
  Expr Feed(std::string_view name, std::string_view type);

  // Gives `value` back, and names it for a step to fetch, or to feed in its stead. Inside a target,
  // it comes after the effects that were written before it there.
  Expr Fetch(std::string_view name, const Expr& value);

  // A node that runs the effects of `body`, in the order written. Outside a target there is no such
  // order: Read, Dequeue and Next run whenever a step needs their results, and an effect that has
  // no result, such as Assign, is an error.
  void Target(std::string_view name, const std::function<void()>& body);

 private:
  friend absl::StatusOr<Graph> BuildGraph(const std::function<void(GraphBuilder&)>& body);
  explicit GraphBuilder(internal::GraphOutline& outline) : outline_(outline) {}

  internal::GraphOutline& outline_;
};

// Calls `body` on this thread, and fails as Build does. The body may use tensors, sequences and
// shared state, but no federated value or Call.
absl::StatusOr<Graph> BuildGraph(const std::function<void(GraphBuilder&)>& body);

}  // namespace muster
