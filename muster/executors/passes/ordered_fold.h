#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// The state of a fold that must go in client order, and the members that arrived before their turn.
// Its owner makes the calls: it takes the state with the next member, and sets the state that
// results. Not safe on several threads.
class OrderedFold {
 public:
  struct Next {
    int64_t offset;
    Value state;
    Value member;
  };

  // Call it first with the zero.
  void SetState(Value state) { state_ = std::move(state); }
  std::optional<Value> TakeState() { return std::exchange(state_, std::nullopt); }

  // Without a member, the client is left out.
  void Add(int64_t offset, std::optional<Value> member) {
    buffered_.emplace(offset, std::move(member));
  }

  // Nothing if the next member has yet to arrive, or if the state has been taken.
  std::optional<Next> TakeNext() {
    while (!buffered_.empty() && Awaits(buffered_.begin()->first)) {
      auto entry = buffered_.extract(buffered_.begin());
      ++next_offset_;
      if (entry.mapped()) return Next{entry.key(), *TakeState(), *std::move(entry.mapped())};
    }
    return std::nullopt;
  }

  // The fold never gets past a client that has failed, so the members behind it are of no use.
  void DropAbove(int64_t client, const ClientRange& range) {
    std::erase_if(buffered_,
                  [&](const auto& entry) { return range.ClientAt(entry.first) > client; });
  }

  bool Awaits(int64_t offset) const { return state_ && next_offset_ == offset; }
  int64_t buffered() const { return std::ssize(buffered_); }

 private:
  std::optional<Value> state_;
  int64_t next_offset_ = 0;
  std::map<int64_t, std::optional<Value>> buffered_;
};

}  // namespace muster::internal
