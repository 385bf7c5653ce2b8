// Asynchronous training on a simulated clock; see Buffering in muster/learning/hooks.h.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/run/client_data.h"

namespace muster::internal {

// Who is training, and from which model. A client's work is done only when it arrives, so the run
// keeps the models that clients have started from, of which there are at most as many as clients in
// training. Cheap enough to copy for each round, so that a round that fails changes nothing.
class Arrivals {
 public:
  struct Arrival {
    int64_t client = 0;
    int64_t staleness = 0;
    Value model;
  };

  // Fails with INVALID_ARGUMENT for a size or a speed out of range, or if a client's rows are
  // unknown.
  static absl::StatusOr<Arrivals> Create(const Buffering& buffering, const ClientBatches& clients,
                                         int64_t concurrency, int64_t epochs, uint64_t seed);

  int64_t buffer_size() const { return buffer_size_; }
  double clock() const { return clock_; }

  // Runs the clock until the buffer is full, and gives the arrivals by client. Those who start in
  // the meantime get `model`.
  std::vector<Arrival> Advance(int64_t round, const Value& model);

  Value ToValue() const;
  absl::Status Restore(const Value& saved, const Type& model);

 private:
  struct Job {
    double end = 0;
    int64_t client = 0;
    int64_t round = 0;  // In which it started.

    friend auto operator<=>(const Job&, const Job&) = default;
  };

  std::shared_ptr<const std::vector<double>> durations_;  // By client.
  int64_t concurrency_ = 0;
  int64_t buffer_size_ = 0;
  uint64_t seed_ = 0;

  double clock_ = 0;
  std::set<Job> jobs_;
  std::map<int64_t, Value> models_;  // By round.
};

}  // namespace muster::internal
