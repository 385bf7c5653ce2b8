// What the sessions of one worker share. An in-process session has one to itself.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/base/scheduler.h"
#include "muster/base/support/lru_cache.h"
#include "muster/cluster/internal/link.h"
#include "muster/cluster/internal/peer_policy.h"
#include "muster/cluster/worker.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/shared_state.h"

namespace muster::cluster::internal {

// Safe on any thread.
class Host {
 public:
  using Count = std::atomic<int64_t>;
  struct Counts {
    Count sessions, tasks, steps, partial_runs, calls;
  };

  // `dialler` makes every connection that its sessions ask for.
  static absl::StatusOr<std::shared_ptr<Host>> Create(WorkerOptions options,
                                                      Link::Dialler dialler = Link::Dial);
  Host(WorkerOptions options, PeerPolicy peers, Link::Dialler dialler);

  const WorkerOptions& options() const { return options_; }
  const PeerPolicy& peers() const { return peers_; }
  Link::Dialler dialler() const { return dialler_; }
  const std::shared_ptr<Scheduler>& scheduler() const { return cpu_.plain.options().scheduler; }
  const OpTable& ops() const { return *cpu_.plain.options().ops; }

  // Its CPUs, and then its GPU if it has one.
  int num_devices() const { return static_cast<int>(shared_states_.size()); }

  Engine& engine(int device) { return EnginesOf(device).plain; }

  // For plans that are given foreign handles.
  Engine& forwarding_engine(int device);

  // The state of the sessions that are not isolated.
  const std::shared_ptr<SharedState>& shared_state(int device) const {
    return shared_states_[device];
  }

  // The functions that other tasks have called, by the digest that their callers use.
  LruCache<Digest, Graph>& functions() { return functions_; }

  RandomKey NextSessionKey();

  Counts& counts() { return counts_; }
  Usage usage() const;

  // Runs a function that returns an absl::StatusOr on a coroutine, starting on a compute thread.
  template <typename Function, typename T = typename std::invoke_result_t<Function>::value_type>
  Pending<T> Spawn(Function function) {
    Promise<T> promise;
    Pending<T> result = promise.pending();
    scheduler()->Post([scheduler = scheduler(), promise = std::move(promise),
                       function = std::move(function)]() mutable {
      RunAsCoroutine(scheduler, [function = std::move(function)]() mutable -> absl::StatusOr<T> {
        try {
          return function();
        } catch (...) {
          return StatusFromCurrentException();
        }
      }).OnReady([promise = std::move(promise)](absl::StatusOr<T> outcome) mutable {
        promise.Set(std::move(outcome));
      });
    });
    return result;
  }

 private:
  struct Engines {
    explicit Engines(EngineOptions options) : plain(std::move(options)) {}

    Engine plain;
    std::once_flag forwarding_once;
    std::unique_ptr<Engine> forwarding;
  };

  Engines& EnginesOf(int device) { return device < options_.devices.cpu_devices ? cpu_ : gpu_; }

  const WorkerOptions options_;
  const PeerPolicy peers_;
  const Link::Dialler dialler_;
  Engines cpu_;
  Engines gpu_;
  std::vector<std::shared_ptr<SharedState>> shared_states_;
  LruCache<Digest, Graph> functions_;
  std::atomic<uint64_t> sessions_made_ = 0;
  Counts counts_{};
};

// Counts one for as long as it lives, which the host must outlast.
class Tally {
 public:
  explicit Tally(Host::Count& count) : count_(count) { ++count_; }
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { --count_; }

 private:
  Host::Count& count_;
};

// 128 random bits, as text.
std::string UnguessableName();

}  // namespace muster::cluster::internal
