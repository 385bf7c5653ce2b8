// Dividing the clients of a pass among children.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "muster/executors/composing/child.h"
#include "muster/executors/passes/merge_tree.h"

namespace muster::internal {

// Clients that the same children can run. Each group has blocks and a merge tree of its own.
class ClientGroup {
 public:
  // Some of the group's blocks, and how many workers were lost while they ran them.
  struct Assignment {
    Subtree subtree;
    int tries = 0;
  };

  // `offsets` are the clients' places in the pass's range; empty if the group is all of it. Without
  // `holders`, any child will do.
  ClientGroup(ClientRange range, std::vector<int64_t> offsets, std::optional<Children> holders);

  const ClientRange& range() const { return range_; }
  bool is_for_any_child() const { return !holders_; }
  bool Allows(const Child& child) const;

  int64_t total_blocks() const { return end_block_ - first_block_; }
  int64_t waiting_blocks() const { return waiting_blocks_; }
  int64_t CountBlocksIn(const Subtree& subtree) const;

  // The place in the pass's range of the first client that is waiting. There must be one.
  int64_t NextOffset() const { return OffsetsIn(waiting_.begin()->second.subtree, 1)[0]; }

  // The first waiting blocks, at most `max_blocks` of them. There must be one.
  Assignment Take(int64_t max_blocks);
  void PutBack(const Assignment& assignment);

  // Notes the blocks whose given members take more than this fraction of the group's memory. They
  // are likely to take longest, and one that starts late leaves the other children idle.
  void FindHeavyBlocks(const Pass& pass, double fraction);

  // The heaviest of those that is left, alone.
  std::optional<Assignment> TakeHeavy();

  // The places in the pass's range of the first `limit` clients in a subtree.
  std::vector<int64_t> OffsetsIn(const Subtree& subtree, int64_t limit) const;
  int64_t CountClientsIn(const Subtree& subtree) const;

  // The pass of just these clients.
  Pass Slice(const Pass& pass, const Subtree& subtree) const;

 private:
  // Takes at most `max_blocks` waiting blocks, of which this is one.
  Assignment TakeAround(int64_t block, int64_t max_blocks);

  ClientRange range_;
  std::vector<int64_t> offsets_;
  std::optional<Children> holders_;
  int64_t block_size_;
  int64_t first_block_;
  int64_t end_block_;
  std::map<int64_t, Assignment> waiting_;  // By first block.
  int64_t waiting_blocks_ = 0;
  std::vector<int64_t> heavy_blocks_;  // The heaviest is last.
};

}  // namespace muster::internal
