#include "muster/executors/composing/client_groups.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace muster::internal {

ClientGroup::ClientGroup(ClientRange range, std::vector<int64_t> offsets,
                         std::optional<Children> holders)
    : range_(std::move(range)),
      offsets_(std::move(offsets)),
      holders_(std::move(holders)),
      block_size_(BlockSize(range_.total)),
      first_block_(range_.first / block_size_),
      end_block_(CountBlocks(range_.first + range_.count, block_size_)) {
  // At first all the blocks wait, as the smallest subtree that holds them.
  const int level = static_cast<int>(std::bit_width(static_cast<uint64_t>(total_blocks() - 1)));
  PutBack({{level, first_block_ >> level}});
}

bool ClientGroup::Allows(const Child& child) const {
  return !holders_ ||
         std::ranges::any_of(*holders_, [&](const auto& held) { return held.get() == &child; });
}

int64_t ClientGroup::CountBlocksIn(const Subtree& subtree) const {
  return std::min(subtree.end_block(), end_block_) - subtree.first_block();
}

int64_t ClientGroup::CountClientsIn(const Subtree& subtree) const {
  return std::min(subtree.end_block() * block_size_, range_.first + range_.count) -
         subtree.first_block() * block_size_;
}

void ClientGroup::PutBack(const Assignment& assignment) {
  waiting_.emplace(assignment.subtree.first_block(), assignment);
  waiting_blocks_ += CountBlocksIn(assignment.subtree);
}

ClientGroup::Assignment ClientGroup::Take(int64_t max_blocks) {
  heavy_blocks_.clear();  // They are only known to be waiting until something else is taken.
  return TakeAround(waiting_.begin()->first, max_blocks);
}

std::optional<ClientGroup::Assignment> ClientGroup::TakeHeavy() {
  if (heavy_blocks_.empty()) return std::nullopt;
  const int64_t block = heavy_blocks_.back();
  heavy_blocks_.pop_back();
  return TakeAround(block, 1);
}

ClientGroup::Assignment ClientGroup::TakeAround(int64_t block, int64_t max_blocks) {
  Assignment assignment = waiting_.extract(std::prev(waiting_.upper_bound(block))).mapped();
  waiting_blocks_ -= CountBlocksIn(assignment.subtree);
  // Halves the subtree until it is small enough, and puts back each half that lacks the block.
  while (assignment.subtree.level > 0 && CountBlocksIn(assignment.subtree) > max_blocks) {
    const int level = assignment.subtree.level - 1;
    assignment.subtree = {level, block >> level};
    const Subtree sibling{level, assignment.subtree.index ^ 1};
    if (sibling.first_block() < end_block_) PutBack({sibling, assignment.tries});
  }
  return assignment;
}

void ClientGroup::FindHeavyBlocks(const Pass& pass, double fraction) {
  std::vector<std::pair<double, int64_t>> weights;
  double total = 0;
  for (int64_t block = first_block_; block < end_block_; ++block) {
    double bytes = 0;
    for (const int64_t offset : OffsetsIn({0, block}, block_size_)) {
      for (const ClientStep& step : pass.steps) {
        if (step.kind == ClientStep::Kind::kGiven)
          bytes += static_cast<double>(step.members()[offset].MemorySize());
      }
    }
    weights.emplace_back(bytes, block);
    total += bytes;
  }
  // Among a few equal blocks each has a large share, but none is heavy.
  const double least = total * std::max(fraction, 2.0 / static_cast<double>(weights.size()));
  std::erase_if(weights, [&](const auto& weight) { return weight.first <= least; });
  std::ranges::sort(weights);
  for (const auto& [bytes, block] : weights) heavy_blocks_.push_back(block);
}

std::vector<int64_t> ClientGroup::OffsetsIn(const Subtree& subtree, int64_t limit) const {
  const int64_t first = subtree.first_block() * block_size_ - range_.first;
  std::vector<int64_t> offsets(std::min(limit, CountClientsIn(subtree)));
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    offsets[i] = offsets_.empty() ? first + i : offsets_[first + i];
  }
  return offsets;
}

Pass ClientGroup::Slice(const Pass& pass, const Subtree& subtree) const {
  const int64_t count = CountClientsIn(subtree);
  Pass slice{pass.steps,
             pass.sinks,
             {range_.total, subtree.first_block() * block_size_, count},
             pass.kept_bytes,
             pass.timeline};
  const bool renumbered = !offsets_.empty() || !pass.range.clients.empty();
  const std::vector<int64_t> offsets = OffsetsIn(subtree, renumbered ? count : 1);
  if (renumbered) {
    for (const int64_t offset : offsets) slice.range.clients.push_back(pass.range.ClientAt(offset));
  }
  for (ClientStep& step : slice.steps) {
    if (step.kind != ClientStep::Kind::kGiven) continue;
    if (offsets_.empty()) {
      step.members_before += offsets[0];
      continue;
    }
    std::vector<Value> members;
    for (const int64_t offset : offsets) members.push_back(step.members()[offset]);
    step.operands[0] = Value::Tuple(std::move(members));
    step.members_before = 0;
  }
  return slice;
}

}  // namespace muster::internal
