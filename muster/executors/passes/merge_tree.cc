#include "muster/executors/passes/merge_tree.h"

#include <bit>

namespace muster::internal {

int64_t BlockSize(int64_t total_clients) {
  constexpr int64_t kMostSingles = 128;
  if (total_clients <= kMostSingles) return 1;
  const int floor_log2 = static_cast<int>(std::bit_width(static_cast<uint64_t>(total_clients))) - 1;
  return int64_t{1} << (floor_log2 / 2 - 1);
}

bool IsSubtree(const ClientRange& range) {
  if (range.first < 0 || range.count < 0 || range.first > range.total ||
      range.count > range.total - range.first) {
    return false;
  }
  if (range.count == 0) return true;
  const int64_t block = BlockSize(range.total);
  const auto blocks = static_cast<uint64_t>(CountBlocks(range.count, block));
  const int64_t span = static_cast<int64_t>(std::bit_ceil(blocks)) * block;
  return range.first % span == 0 &&
         (range.count == span || range.first + range.count == range.total);
}

MergeTree::MergeTree(const ClientRange& range)
    : first_block_(range.first / BlockSize(range.total)),
      end_block_(CountBlocks(range.first + range.count, BlockSize(range.total))) {}

std::optional<MergeTree::Merge> MergeTree::Add(Subtree subtree, Partial partial) {
  while (subtree.first_block() > first_block_ || subtree.end_block() < end_block_) {
    // A subtree whose sibling lies beyond the last block, or has no result, stands for its parent.
    const Subtree sibling{subtree.level, subtree.index ^ 1};
    const Subtree parent{subtree.level + 1, subtree.index / 2};
    if (sibling.first_block() < end_block_) {
      auto entry = waiting_.extract(sibling);
      if (entry.empty()) {
        waiting_.emplace(subtree, std::move(partial));
        return std::nullopt;
      }
      Partial& other = entry.mapped();
      if (partial && other) {
        if (sibling < subtree) partial.swap(other);
        return Merge{parent, *std::move(partial), *std::move(other)};
      }
      if (other) partial = std::move(other);
    }
    subtree = parent;
  }
  root_ = std::move(partial);
  finished_ = true;
  return std::nullopt;
}

}  // namespace muster::internal
