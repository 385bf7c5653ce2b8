// Watching what passes between the server and the clients.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "muster/values/value.h"

namespace muster {

// Its methods are called on many compute threads at once. They must not block or throw.
class TrafficObserver {
 public:
  // A string is one element, of as many bytes as it is long. Sequences and functions do not count.
  struct Size {
    static Size Of(const Value& value);

    Size& operator+=(const Size& other);
    friend bool operator==(const Size&, const Size&) = default;

    int64_t elements = 0;
    int64_t bytes = 0;
  };

  virtual ~TrafficObserver() = default;

  // A value from the server, or an unplaced one, is given to every client. Called once for each
  // broadcast, when the call is computed.
  virtual void OnBroadcast(const Value& value, int64_t num_clients) = 0;

  // The member of a client that runs in this process enters an aggregate.
  virtual void OnAggregate(const Value& member, int64_t client) = 0;

  // Members of this total size have entered aggregates on a pool's workers, which keep the members
  // themselves. A client whose range ran more than once counts once.
  virtual void OnAggregateAtWorkers(const Size& /*size*/) {}
};

// Adds up the tensors that are broadcast and aggregated, over all clients, wherever they run.
class SizeMeter final : public TrafficObserver {
 public:
  // Safe on any thread.
  Size broadcast() const { return {broadcast_elements_, broadcast_bytes_}; }
  Size aggregated() const { return {aggregated_elements_, aggregated_bytes_}; }

  void OnBroadcast(const Value& value, int64_t num_clients) override;
  void OnAggregate(const Value& member, int64_t client) override;
  void OnAggregateAtWorkers(const Size& size) override;

 private:
  std::atomic<int64_t> broadcast_elements_ = 0;
  std::atomic<int64_t> broadcast_bytes_ = 0;
  std::atomic<int64_t> aggregated_elements_ = 0;
  std::atomic<int64_t> aggregated_bytes_ = 0;
};

// Logs a warning, once, for the first client that brings NaN or infinity to an aggregate.
std::shared_ptr<TrafficObserver> MakeNonFiniteWarner();

}  // namespace muster
