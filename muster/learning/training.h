// Training a classifier by federated averaging, from files to weights. This is `muster train`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/executors/factory.h"
#include "muster/learning/algorithm.h"
#include "muster/learning/classifier.h"
#include "muster/learning/population.h"

namespace muster {

struct TrainingOptions {
  Population population;

  // Only the test set is kept here. Clients are references to what SplitPopulation wrote for
  // the same population, which the factory's workers resolve with MakeFileResolver. The run
  // fails if their data is from another split, or changes during the run or before a resume.
  bool data_on_workers = false;

  // By default 10, or all the clients if they are fewer.
  std::optional<int64_t> cohort;
  int64_t rounds = 30;
  // By default 1; for a table, enough to give a client of average size five steps.
  std::optional<int64_t> epochs;
  int64_t batch_size = 10;
  double learning_rate = 0.1;
  Algorithm algorithm;

  // The rounds between evaluations. The last round is always evaluated; with 0, no other is.
  int64_t eval_every = 2;

  // If not empty, a folder in which each round is saved, and from which the run resumes.
  std::string checkpoint;

  // If not empty, an .npz file for the last weights, and for a table its encoding.
  std::string save;

  // Ends the run with the token's error, and `save` is not written.
  CancelToken cancel;

  // Ends the run early, as if the last finished round had been its last: `save` is written, and
  // that round's report is returned. If no round has finished, it acts as `cancel` does.
  CancelToken stop;
};

// The figures of one round.
struct CurvePoint {
  float loss = 0;
  std::optional<double> accuracy;
};

struct RoundReport {
  int64_t round = 0;   // From 1.
  double seconds = 0;  // Of training alone.
  float loss = 0;
  Value weights;
  std::optional<double> accuracy;  // On the test set, if there is one, from 0 to 1.
  // Of each round up to this one, those before a resume included.
  std::vector<CurvePoint> curve;
  // The clients of this round whose update was not finite. They had no weight in it.
  int64_t dropped = 0;
};

// Runs the rounds on stacks from `factory`, and blocks until they are done. Calls `on_round`, which
// may be null, on this thread after each. Returns the last report. The weights depend on the
// options, and not on the factory's threads or workers, nor on whether the run was resumed. With
// data on the workers, their rounding also depends on which clients lie together.
//
// Fails if a round has no client with a finite update, or would leave the model not finite. The
// checkpoints of earlier rounds, and any earlier file at `save`, then stay as they are.
//
// A run that resumes after its last round reports that round again, with 0 seconds.
absl::StatusOr<RoundReport> Train(
    const Classifier& model, const TrainingOptions& options,
    std::shared_ptr<ExecutorFactory> factory,
    const std::function<void(const RoundReport&)>& on_round = nullptr);

// Writes the clients' examples into the folders worker-0, worker-1, ... of `out`, each with a run
// of consecutive clients, and the test set into the folder driver. `out` must be empty or absent.
// The folders appear only when all of them are whole. Gives the number of clients.
absl::StatusOr<int64_t> SplitPopulation(const Population& population, int workers,
                                        const std::string& out);

}  // namespace muster
