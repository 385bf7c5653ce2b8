#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace muster::internal {

// The nodes that the roots reach in an acyclic graph, each once and after those that it points to.
// It uses no recursion.
template <typename T>
std::vector<std::shared_ptr<T>> PostOrder(const std::vector<std::shared_ptr<T>>& roots,
                                          std::vector<std::shared_ptr<T>> T::* edges) {
  std::vector<std::shared_ptr<T>> order;
  absl::flat_hash_set<const T*> seen;
  std::vector<std::pair<const std::shared_ptr<T>*, size_t>> stack;  // A node, and its next edge.
  for (const std::shared_ptr<T>& root : roots) {
    if (seen.insert(root.get()).second) stack.emplace_back(&root, 0);
    while (!stack.empty()) {
      auto& [node, edge] = stack.back();
      const std::vector<std::shared_ptr<T>>& targets = (**node).*edges;
      if (edge == targets.size()) {
        order.push_back(*node);
        stack.pop_back();
      } else if (const std::shared_ptr<T>& target = targets[edge++];
                 seen.insert(target.get()).second) {
        stack.emplace_back(&target, 0);
      }
    }
  }
  return order;
}

}  // namespace muster::internal
