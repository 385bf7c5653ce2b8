// Federated training from files to weights. This is `muster train`.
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
#include "muster/learning/aggregator.h"
#include "muster/learning/algorithm.h"
#include "muster/learning/classifier.h"
#include "muster/learning/experiment.h"
#include "muster/learning/model.h"
#include "muster/learning/optimizer.h"
#include "muster/learning/population.h"
#include "muster/learning/privacy_mechanism.h"
#include "muster/learning/summary.h"

namespace muster {

struct TrainingOptions {
  Population population;

  // Only the test set is kept here. Clients are references to what SplitPopulation wrote for
  // the same population, which the factory's workers resolve with MakeFileResolver. The run
  // fails if their data is from another split, or changes during the run or before a resume.
  bool data_on_workers = false;

  // By default 10, or all the clients if they are fewer or are sites.
  std::optional<int64_t> cohort;
  int64_t rounds = 30;
  // By default 1; for data other than IDX files, enough to give a client of average size five
  // steps.
  std::optional<int64_t> epochs;
  int64_t batch_size = 10;
  // For each group of the optimiser that has no rate of its own. By default, for SGD 0.1, or 0.02
  // if a classifier predicts numbers; and for the others PyTorch's.
  std::optional<double> learning_rate;
  Algorithm algorithm;

  // The rounds between evaluations. The last round is always evaluated; with 0, no other is.
  int64_t eval_every = 2;

  // If not empty, a folder in which each round is saved, and from which the run resumes.
  std::string checkpoint;

  // If not empty, a file for the last weights and the data's encoding, as SaveWeights writes it.
  std::string save;

  // Ends the run with the token's error, and `save` is not written.
  CancelToken cancel;

  // Ends the run early, as if the last finished round had been its last: `save` is written, and
  // that round's report is returned. If no round has finished, it acts as `cancel` does.
  CancelToken stop;

  // In place of `cohort`: a share of the clients, as in TrainerOptions.
  std::optional<double> cohort_share;

  // If not empty, a file with the first weights, as LoadWeights reads it.
  std::string init;

  // These are as in TrainerOptions. An attack on labels gets its classes from the data.
  Optimizer optimizer;
  bool shuffle = false;
  std::vector<std::string> local;
  std::shared_ptr<const Aggregator> aggregator;
  std::shared_ptr<const PrivacyMechanism> privacy;  // It implies Population::is_private.
  double dropout_rate = 0;
  std::optional<Attack> attack;
  std::optional<Target> target;

  // Empty, or what ParseSchedule reads.
  std::string schedule;

  // The share of its examples that each client sets aside, and is tested on. By default 0, or with
  // local layers 0.2.
  std::optional<double> client_test_share;

  // Only for sites: the labels of the classes, in place of those that the sites name.
  std::vector<std::string> classes;
};

// The figures of one round.
struct CurvePoint {
  float loss = 0;
  std::optional<double> accuracy;
  std::optional<double> test_loss;
};

struct RoundReport {
  int64_t round = 0;   // From 1.
  double seconds = 0;  // Of training alone.
  float loss = 0;      // NaN under privacy.
  Value weights;
  // The model's metric "accuracy", if this round was tested. A classifier's is from 0 to 1.
  std::optional<double> accuracy;
  // Of each round up to this one, those before a resume included.
  std::vector<CurvePoint> curve;
  // The clients of this round whose update was not finite. They had no weight in it.
  int64_t dropped = 0;

  Digest weights_hash;  // Of the weights and the buffers.
  Figures figures;      // As in RoundSummary.
  // Whether the rounds are done, the target is reached, or the privacy budget is spent.
  bool is_last = false;
  std::vector<std::string> sites;  // As in RoundSummary.
  std::string device;              // As in RoundSummary.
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
//
// If the labels are numbers, the classifier's logits are its predictions, and its loss is their
// mean squared error. Its metrics are then "mse" and "mae" in the labels' own unit, and "r2".
absl::StatusOr<RoundReport> Train(
    const Classifier& classifier, const TrainingOptions& options,
    std::shared_ptr<ExecutorFactory> factory,
    const std::function<void(const RoundReport&)>& on_round = nullptr);

// The same for a model that states its batch type. docs/guides/training.md says how the data is
// fitted to that. Fails with INVALID_ARGUMENT, naming the column, if it does not fit.
absl::StatusOr<RoundReport> Train(
    const Model& model, const TrainingOptions& options, std::shared_ptr<ExecutorFactory> factory,
    const std::function<void(const RoundReport&)>& on_round = nullptr);

// Writes the clients' examples into the folders worker-0, worker-1, ... of `out`, each with a run
// of consecutive clients, and the test set into the folder driver. `out` must be empty or absent.
// The folders appear only when all of them are whole. Gives the number of clients.
//
// With a model, which is borrowed for the call, the data is read as Train reads it for that model.
absl::StatusOr<int64_t> SplitPopulation(const Population& population, int workers,
                                        const std::string& out, const Model* model = nullptr);

}  // namespace muster
