#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "muster/executors/composing/client_groups.h"
#include "muster/executors/passes/gathered_members.h"
#include "muster/executors/passes/ordered_fold.h"

namespace muster::internal {

// Puts the results of ranges together into that of their pass: it merges partial folds, folds
// forwarded members in order, and gathers the rest. Used on one strand. It refers to the pass and
// the groups.
class RangeCombiner {
 public:
  // Calls a function at the server, and later `then` on the strand.
  using Then = absl::AnyInvocable<void(absl::StatusOr<Value>)>;
  using Call =
      std::function<void(const Value& function, Value argument, const RandomKey& key, Then then)>;

  RangeCombiner(const Pass& pass, const std::vector<ClientGroup>& groups, Call call);

  // Turns a slice of the pass into what a child should run.
  void AdaptForChild(Pass& slice) const;

  // Each client is added or skipped exactly once.
  void Add(size_t group, const Subtree& subtree, PassResult result);
  void Skip(size_t group, const Subtree& subtree);

  // Whether calls at the server are under way.
  bool busy() const { return calls_ > 0; }

  int64_t LastClientThatMatters() const { return internal::LastClientThatMatters(pass_, results_); }

  bool folds_in_order() const { return folds_in_order_; }

  // The most members that any ordered fold has buffered, and whether one is waiting for this
  // client.
  int64_t buffered() const;
  bool Awaits(int64_t offset) const;

  // Once all is added and it is not busy.
  std::vector<SinkResult> TakeResults();

 private:
  // What a sink has so far. Its kind decides which of these it uses.
  struct Fold {
    explicit Fold(int64_t num_clients) : members(num_clients) {}

    std::vector<MergeTree> trees;  // One for each group, and then one over the groups.
    GatheredMembers members;
    OrderedFold ordered;
  };

  void AddPartial(size_t sink, size_t tree, const Subtree& subtree, MergeTree::Partial partial);
  void AddMembers(size_t sink, size_t group, const Subtree& subtree, Value members);
  void Buffer(size_t sink, int64_t offset, std::optional<Value> member);
  void FoldBuffered(size_t sink);
  void Fail(size_t sink, int64_t client, absl::Status status);

  const Pass& pass_;
  const std::vector<ClientGroup>& groups_;
  const Call call_;
  std::vector<Fold> folds_;
  std::vector<SinkResult> results_;
  bool folds_in_order_ = false;
  int64_t calls_ = 0;
  size_t kept_bytes_ = 0;
};

}  // namespace muster::internal
