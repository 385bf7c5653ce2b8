// The one order in which clients are summed. It depends only on how many there are, so threads,
// workers, timing and retries cannot change a result.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Clients fall into blocks of this size: 1 for up to 128 clients, and then a power of two near half
// the square root. A block costs a zero and a merge, and is the unit of load balancing.
int64_t BlockSize(int64_t total_clients);

inline int64_t CountBlocks(int64_t clients, int64_t block_size) {
  return (clients + block_size - 1) / block_size;
}

// The blocks from index * 2^level up to (index + 1) * 2^level, as far as they exist.
struct Subtree {
  int64_t first_block() const { return index << level; }
  int64_t end_block() const { return (index + 1) << level; }
  RandomKey KeyFrom(const RandomKey& key) const {
    return key.Derive(~uint64_t{0} - level).Derive(index);
  }
  friend auto operator<=>(const Subtree&, const Subtree&) = default;

  int level = 0;
  int64_t index = 0;
};

// Whether the range is one whole subtree, or is empty.
bool IsSubtree(const ClientRange& range);

// Pairs up the partial results of a range's subtrees, which may arrive in any order. It holds one
// for each subtree whose sibling is unfinished. Not safe on several threads.
class MergeTree {
 public:
  // A subtree whose clients were all left out has no partial result.
  using Partial = std::optional<Value>;

  struct Merge {
    Subtree parent;
    Value left;
    Value right;
  };

  explicit MergeTree(const ClientRange& range);
  explicit MergeTree(int64_t num_blocks) : first_block_(0), end_block_(num_blocks) {}

  // If the subtree's sibling is there too, the caller merges them and adds the result as `parent`.
  std::optional<Merge> Add(Subtree subtree, Partial partial);

  // Whether everything has been added and merged, so that there is a root to take.
  bool finished() const { return finished_; }
  Partial TakeRoot() { return std::exchange(root_, std::nullopt); }

 private:
  int64_t first_block_;
  int64_t end_block_;
  std::map<Subtree, Partial> waiting_;
  Partial root_;
  bool finished_ = false;
};

}  // namespace muster::internal
