#pragma once

#include <cstddef>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace muster::internal {

// A map that drops its least recently used entries to keep their total cost within a capacity. The
// newest entry always stays, whatever it costs. Safe on any thread; values are destroyed unlocked.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::optional<Value> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Returns the value now under `key`, which is the earlier one if there was one.
  Value Insert(const Key& key, Value value, size_t cost = 1) {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) return found->second->value;
    entries_.push_front({key, value, cost});
    index_.emplace(key, entries_.begin());
    for (cost_ += cost; cost_ > capacity_ && entries_.size() > 1;) {
      cost_ -= entries_.back().cost;
      index_.erase(entries_.back().key);
      dropped.splice(dropped.begin(), entries_, std::prev(entries_.end()));
    }
    return value;
  }

  void Clear() {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    dropped.swap(entries_);
    index_.clear();
    cost_ = 0;
  }

  size_t size() const {
    const std::lock_guard lock(mutex_);
    return entries_.size();
  }

 private:
  struct Entry {
    Key key;
    Value value;
    size_t cost;
  };
  using Entries = std::list<Entry>;

  const size_t capacity_;
  mutable std::mutex mutex_;
  size_t cost_ = 0;
  Entries entries_;  // The most recently used comes first.
  absl::flat_hash_map<Key, typename Entries::iterator> index_;
};

}  // namespace muster::internal
