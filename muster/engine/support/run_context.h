#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "muster/base/cancellation.h"
#include "muster/base/random_key.h"
#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/values/tensor.h"

namespace muster {
class Scheduler;
}  // namespace muster

namespace muster::internal {

class Device;
class Engine;
class SeededStreams;
class SharedState;

// The named state of a run: variables, tables, queues and iterators. One thread uses it at a time.
// A resource tensor points straight at its object, so only the op that makes a handle looks here.
class Resources {
 public:
  // The object of that name, made by `make` if there is none. Fails if it is not a T.
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> FindOrCreate(std::string_view name,
                                                  absl::FunctionRef<std::shared_ptr<T>()> make) {
    auto found = objects_.find(name);
    if (found == objects_.end()) found = objects_.emplace(name, make()).first;
    if (auto typed = std::dynamic_pointer_cast<T>(found->second)) return typed;
    return InvalidArgument("the resource ", Quote(name), " is of another kind");
  }

  // Null if there is no T of that name.
  template <typename T>
  std::shared_ptr<T> Find(std::string_view name) const {
    const auto found = objects_.find(name);
    return found == objects_.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
  }

  // Forgets the objects that are chosen. Each lives on for as long as a handle points at it.
  void EraseIf(absl::FunctionRef<bool(std::string_view name, Object& object)> chosen) {
    std::erase_if(objects_, [&](const auto& entry) { return chosen(entry.first, *entry.second); });
  }

 private:
  std::map<std::string, std::shared_ptr<Object>, std::less<>> objects_;
};

// Where a run takes place, if not on its own. Both outlive the run.
struct RunSite {
  SharedState* shared = nullptr;  // If null, the run has fresh state, and no op can wait for it.
  Device* device = nullptr;       // If null, the run is in no cluster session.
  // Whether the rows of a product belong to different callers. Each row's bits must then follow
  // from that row alone, and not from its position, the other rows or their number.
  bool separate_rows = false;
};

// What one call of a leaf shares among its plans, kernels and iterators, which run one at a time.
// Objects that can outlive the call must not keep it.
struct RunContext {
  RunContext(Engine& engine, const CancelToken& cancel, const RandomKey& key, RunSite site = {})
      : engine(engine), cancel(cancel), key(key), site(site), clock(key) {}

  // Only a stateful kernel may use them.
  Resources& resources();

  // How often the running node has asked before, in this call.
  uint64_t NextStep() { return steps[node]++; }

  // A key that no other draw of this call, or of any other, is given. It follows from the running
  // node and its step, so what other nodes draw, and when, does not change it.
  RandomKey NextRandomKey() { return key.Derive(node).Derive(NextStep()); }

  // Scheduler::ParallelFor on the engine's scheduler. Tiles must be fixed by shapes alone.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> tile) const;

  Engine& engine;
  const CancelToken& cancel;
  const RandomKey key;
  const RunSite site;
  Resources own_resources;
  bool holds_shared = false;  // Whether it has the lock of `site.shared`.
  CallClock clock;
  // Names the stateful node that is running: a hash of its name, and of the names of the nodes
  // whose functions it is in.
  uint64_t node = 0;
  std::map<uint64_t, uint64_t> steps;       // By node.
  SeededStreams* seeded_streams = nullptr;  // Those of the iterator that is reading, if one is.
  int depth = 0;                            // Of plans that are running inside one another.
};

}  // namespace muster::internal
