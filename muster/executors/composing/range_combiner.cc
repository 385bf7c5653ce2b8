#include "muster/executors/composing/range_combiner.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/call_origin.h"
#include "muster/executors/internal/calls.h"

namespace muster::internal {

RangeCombiner::RangeCombiner(const Pass& pass, const std::vector<ClientGroup>& groups, Call call)
    : pass_(pass), groups_(groups), call_(std::move(call)), results_(pass.sinks.size()) {
  for (const Sink& sink : pass.sinks) {
    Fold& fold = folds_.emplace_back(pass.range.count);
    if (sink.kind == Sink::Kind::kOrdered) {
      folds_in_order_ = true;
      fold.ordered.SetState(sink.zero());
    } else if (sink.kind == Sink::Kind::kTree) {
      for (const ClientGroup& group : groups) fold.trees.emplace_back(group.range());
      fold.trees.emplace_back(std::ssize(groups));
    }
  }
}

void RangeCombiner::AdaptForChild(Pass& slice) const {
  slice.kept_bytes -= std::min(slice.kept_bytes, kept_bytes_);
  // A child lacks the state of the clients before its range, so it sends its members up instead.
  for (Sink& sink : slice.sinks) {
    if (sink.kind == Sink::Kind::kOrdered) sink = {Sink::Kind::kForward, sink.step, {}, sink.key};
  }
}

void RangeCombiner::Add(size_t group, const Subtree& subtree, PassResult result) {
  for (size_t sink = 0; sink < results_.size(); ++sink) {
    SinkResult& part = result.sinks[sink];
    if (part.failed()) {
      Fail(sink, part.failed_client, part.value.status());
    } else if (pass_.sinks[sink].kind == Sink::Kind::kTree) {
      AddPartial(sink, group, subtree, *std::move(part.value));
    } else {
      AddMembers(sink, group, subtree, *std::move(part.value));
    }
  }
}

void RangeCombiner::Skip(size_t group, const Subtree& subtree) {
  const std::vector<int64_t> offsets = groups_[group].OffsetsIn(subtree, pass_.range.count);
  const int64_t client = pass_.range.ClientAt(offsets[0]);
  for (size_t sink = 0; sink < results_.size(); ++sink) {
    if (pass_.sinks[sink].kind == Sink::Kind::kTree) {
      AddPartial(sink, group, subtree, std::nullopt);
    } else if (pass_.sinks[sink].kind == Sink::Kind::kOrdered) {
      for (const int64_t offset : offsets) Buffer(sink, offset, std::nullopt);
      FoldBuffered(sink);
    } else {
      Fail(sink, client,
           Error(absl::StatusCode::kAborted, "no worker has the data of client ", client,
                 ", and a value at the clients needs every member"));
    }
  }
}

void RangeCombiner::AddPartial(size_t sink, size_t tree, const Subtree& subtree,
                               MergeTree::Partial partial) {
  if (results_[sink].failed()) return;
  MergeTree& merging = folds_[sink].trees[tree];
  std::optional<MergeTree::Merge> merge = merging.Add(subtree, std::move(partial));
  if (!merge) {
    // A group's finished sum becomes a leaf of the tree over the groups.
    if (tree < groups_.size() && merging.finished()) {
      AddPartial(sink, groups_.size(), {0, static_cast<int64_t>(tree)}, merging.TakeRoot());
    }
    return;
  }
  ++calls_;
  const ScopedCallOrigin origin({CallRole::kMerge});
  call_(pass_.sinks[sink].merge(), TupleOf(std::move(merge->left), std::move(merge->right)),
        merge->parent.KeyFrom(pass_.sinks[sink].key),
        [this, sink, tree, parent = merge->parent](absl::StatusOr<Value> merged) {
          --calls_;
          if (merged.ok()) return AddPartial(sink, tree, parent, *std::move(merged));
          Fail(sink, pass_.range.ClientAt(pass_.range.count - 1),
               Annotate(merged.status(), "merge"));
        });
}

void RangeCombiner::AddMembers(size_t sink, size_t group, const Subtree& subtree, Value members) {
  const Sink::Kind kind = pass_.sinks[sink].kind;
  if (kind == Sink::Kind::kKeep) kept_bytes_ += members.MemorySize();
  if (kind == Sink::Kind::kKeep && kept_bytes_ > pass_.kept_bytes) {
    Fail(sink, pass_.range.ClientAt(0), absl::ResourceExhaustedError("too much to keep"));
  }
  const std::vector<int64_t> offsets = groups_[group].OffsetsIn(subtree, pass_.range.count);
  std::vector<Value> each = std::move(members).TakeParts();
  if (kind == Sink::Kind::kOrdered) {
    for (size_t i = 0; i < each.size(); ++i) Buffer(sink, offsets[i], std::move(each[i]));
    return FoldBuffered(sink);
  }
  for (size_t i = 0; i < each.size() && !results_[sink].failed(); ++i) {
    absl::Status status = folds_[sink].members.Put(offsets[i], std::move(each[i]));
    if (!status.ok()) Fail(sink, pass_.range.ClientAt(offsets[i]), std::move(status));
  }
}

// A member behind a failed client would never be folded. If it were buffered, a full buffer would
// keep the ranges that other sinks still need from starting.
void RangeCombiner::Buffer(size_t sink, int64_t offset, std::optional<Value> member) {
  if (pass_.range.ClientAt(offset) > results_[sink].failed_client) return;
  folds_[sink].ordered.Add(offset, std::move(member));
}

void RangeCombiner::FoldBuffered(size_t sink) {
  std::optional<OrderedFold::Next> next = folds_[sink].ordered.TakeNext();
  if (!next) return;
  const int64_t client = pass_.range.ClientAt(next->offset);
  ++calls_;
  const ScopedCallOrigin origin({CallRole::kAccumulate, client});
  call_(pass_.sinks[sink].accumulate(), TupleOf(std::move(next->state), std::move(next->member)),
        pass_.sinks[sink].key.ForClient(client), [this, sink, client](absl::StatusOr<Value> state) {
          --calls_;
          if (!state.ok()) return Fail(sink, client, Annotate(state.status(), "client ", client));
          folds_[sink].ordered.SetState(*std::move(state));
          FoldBuffered(sink);
        });
}

void RangeCombiner::Fail(size_t sink, int64_t client, absl::Status status) {
  results_[sink].Fail(client, std::move(status));
  folds_[sink].members.Take();
  folds_[sink].ordered.DropAbove(client, pass_.range);
}

int64_t RangeCombiner::buffered() const {
  int64_t most = 0;
  for (const Fold& fold : folds_) most = std::max(most, fold.ordered.buffered());
  return most;
}

bool RangeCombiner::Awaits(int64_t offset) const {
  return std::ranges::any_of(folds_, [&](const Fold& fold) { return fold.ordered.Awaits(offset); });
}

std::vector<SinkResult> RangeCombiner::TakeResults() {
  const int64_t last_client = LastClientThatMatters();
  for (size_t index = 0; index < results_.size(); ++index) {
    Fold& fold = folds_[index];
    FinishSink(pass_.sinks[index], last_client,
               fold.trees.empty() ? fold.ordered.TakeState() : fold.trees.back().TakeRoot(),
               fold.members.Take(), results_[index]);
  }
  return std::move(results_);
}

}  // namespace muster::internal
