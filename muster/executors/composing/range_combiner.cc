#include "muster/executors/composing/range_combiner.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/internal/calls.h"

namespace muster::internal {

RangeCombiner::RangeCombiner(const Pass& pass, const std::vector<ClientGroup>& groups, Call call)
    : pass_(pass), groups_(groups), call_(std::move(call)), results_(pass.sinks.size()) {
  for (const Sink& sink : pass.sinks) {
    Fold& fold = folds_.emplace_back(pass.range.count);
    if (sink.kind == Sink::Kind::kOrdered) {
      folds_in_order_ = true;
      fold.state = sink.zero();
    } else if (sink.kind == Sink::Kind::kTree) {
      for (const ClientGroup& group : groups) fold.trees.emplace_back(group.range());
      fold.trees.emplace_back(std::ssize(groups));
    }
  }
}

void RangeCombiner::AdaptForChild(Pass& slice) const {
  slice.kept_bytes -= std::min(slice.kept_bytes, kept_bytes_);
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
      for (const int64_t offset : offsets) Park(sink, offset, std::nullopt);
      FoldParked(sink);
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
    if (tree < groups_.size() && merging.finished()) {
      AddPartial(sink, groups_.size(), {0, static_cast<int64_t>(tree)}, merging.TakeRoot());
    }
    return;
  }
  ++calls_;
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
  if (kind == Sink::Kind::kKeep && (kept_bytes_ += members.MemorySize()) > pass_.kept_bytes) {
    Fail(sink, pass_.range.ClientAt(0), absl::ResourceExhaustedError("too much to keep"));
  }
  const std::vector<int64_t> offsets = groups_[group].OffsetsIn(subtree, pass_.range.count);
  std::vector<Value> each = std::move(members).TakeParts();
  if (kind == Sink::Kind::kOrdered) {
    for (size_t i = 0; i < each.size(); ++i) Park(sink, offsets[i], std::move(each[i]));
    return FoldParked(sink);
  }
  for (size_t i = 0; i < each.size() && !results_[sink].failed(); ++i) {
    absl::Status status = folds_[sink].members.Put(offsets[i], std::move(each[i]));
    if (!status.ok()) Fail(sink, pass_.range.ClientAt(offsets[i]), std::move(status));
  }
}

// What lies beyond a failure would never be folded, and would crowd out the ranges of other sinks.
void RangeCombiner::Park(size_t sink, int64_t offset, std::optional<Value> member) {
  if (pass_.range.ClientAt(offset) > results_[sink].failed_client) return;
  folds_[sink].parked.emplace(offset, std::move(member));
}

void RangeCombiner::FoldParked(size_t sink) {
  Fold& fold = folds_[sink];
  while (fold.state && !fold.parked.empty() && fold.parked.begin()->first == fold.next) {
    std::optional<Value> member = std::move(fold.parked.extract(fold.parked.begin()).mapped());
    const int64_t client = pass_.range.ClientAt(fold.next++);
    if (!member) continue;
    ++calls_;
    call_(pass_.sinks[sink].accumulate(),
          TupleOf(*std::exchange(fold.state, std::nullopt), *std::move(member)),
          pass_.sinks[sink].key.ForClient(client),
          [this, sink, client](absl::StatusOr<Value> state) {
            --calls_;
            if (!state.ok()) return Fail(sink, client, Annotate(state.status(), "client ", client));
            folds_[sink].state = *std::move(state);
            FoldParked(sink);
          });
  }
}

void RangeCombiner::Fail(size_t sink, int64_t client, absl::Status status) {
  results_[sink].Fail(client, std::move(status));
  folds_[sink].members.Take();
  std::erase_if(folds_[sink].parked,
                [&](const auto& entry) { return pass_.range.ClientAt(entry.first) > client; });
}

int64_t RangeCombiner::parked() const {
  size_t most = 0;
  for (const Fold& fold : folds_) most = std::max(most, fold.parked.size());
  return static_cast<int64_t>(most);
}

bool RangeCombiner::Awaits(int64_t offset) const {
  return std::ranges::any_of(folds_,
                             [&](const Fold& fold) { return fold.state && fold.next == offset; });
}

std::vector<SinkResult> RangeCombiner::TakeResults() {
  const int64_t last_client = LastClientThatMatters();
  for (size_t index = 0; index < results_.size(); ++index) {
    Fold& fold = folds_[index];
    FinishSink(pass_.sinks[index], last_client,
               fold.trees.empty() ? std::move(fold.state) : fold.trees.back().TakeRoot(),
               fold.members.Take(), results_[index]);
  }
  return std::move(results_);
}

}  // namespace muster::internal
