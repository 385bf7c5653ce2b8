// Federated training of any model, a round at a time. `muster train` and Python both use it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/executors/context.h"
#include "muster/learning/aggregator.h"
#include "muster/learning/algorithm.h"
#include "muster/learning/checkpoint.h"
#include "muster/learning/experiment.h"
#include "muster/learning/hooks.h"
#include "muster/learning/model.h"
#include "muster/learning/optimizer.h"
#include "muster/learning/privacy_mechanism.h"
#include "muster/learning/site_clients.h"
#include "muster/learning/summary.h"

namespace muster {

// The examples of one client, or a part of a test set. It may have none.
struct ClientData {
  // Tensors in the structure of the model's batch, with a row for each example. They are not
  // copied, and must not change while the trainer lives. They cross to each worker of a pool once.
  Value columns;

  // Set instead for data that is not kept in memory. It gives the columns whenever they are needed,
  // on the thread that called the trainer.
  std::function<absl::StatusOr<Value>()> load;
  // Or for training data that stays on the workers. It gives a reference to the client's batches,
  // of TrainerOptions::batch_size rows each.
  std::function<Computation::Data()> reference;
  std::optional<int64_t> rows;  // For those two, if it is known.

  std::string name;  // For messages. By default, a client goes by its position.
};

struct TrainerOptions {
  Optimizer optimizer;
  int64_t batch_size = 0;  // Required. A short last batch is kept.
  int64_t epochs = 1;
  // Anew in each epoch, in an order that follows from the seed, the round and the client alone.
  bool shuffle = true;

  // A count of clients, or a share of them, which is rounded to a count of at least 1.
  std::variant<int64_t, double> cohort = 1.0;

  std::variant<Algorithm, AlgorithmHooks> algorithm;
  // Weights and buffers of which each client keeps its own, as in FedBN and FedPer. An entry is a
  // tensor's name, a layer's such as "head" for "head.bias", or a pattern with * and ?.
  std::vector<std::string> local;

  std::shared_ptr<const Aggregator> aggregator;  // Null for the weighted mean.
  std::shared_ptr<const PrivacyMechanism> privacy;
  // How many rounds the run is to have, for a mechanism that spreads a budget over them.
  std::optional<int64_t> planned_rounds;

  Schedule schedule;  // May be null.
  // The chance that a client of the cohort drops out, and never reports.
  double dropout_rate = 0;
  std::optional<Attack> attack;
  std::optional<Target> target;

  // A test set in any number of parts, and either nothing or a test set for each client. A model
  // with local layers can have only the second, and a private run only the first.
  std::vector<ClientData> test;
  std::vector<ClientData> client_tests;
  // The rounds between evaluations. With 0, only those that are asked for.
  int64_t eval_every = 1;
  std::optional<int64_t> eval_batch_size;  // By default, `batch_size`.

  // Decides the cohorts, the shuffles and the model's random draws.
  uint64_t seed = 0;

  // If not empty, a folder in which each round is saved, and from which the run resumes. It refuses
  // other settings, another model and other data. The model's first weights, and what is tested,
  // may differ. Of data that is not in memory, only the names and the numbers of rows are compared.
  // A private run compares no data, since a digest would tell whether someone took part.
  std::string checkpoint;
  // Further settings that a checkpoint must share. One with the name of the trainer's own, such as
  // "data" or "computation", replaces it. An empty value is the same as none.
  CheckpointFolder::Settings checkpoint_settings;

  // The most memory for the clients' states, beyond which they live in a temporary file. With a
  // checkpoint they all live in its folder.
  int64_t state_memory = int64_t{256} << 20;
  // A cohort whose states and loaded data take more memory than this trains in several parts, one
  // after another. It never changes a result.
  int64_t cohort_memory = int64_t{256} << 20;
};

struct RoundOptions {
  // Distinct clients, by their positions, in place of a cohort that is drawn. It may be empty.
  std::optional<std::vector<int64_t>> clients;
  // One for each group of the optimiser, in place of its own. The schedule still scales them.
  std::vector<double> learning_rates;
  // In place of what `eval_every` says.
  std::optional<bool> evaluate;
  CancelToken cancel;
};

// The weights depend on the model, the data and the options, and not on the context's threads or
// workers, nor on whether the run was resumed. Use it on one thread at a time. Its methods block.
class Trainer {
 public:
  // Compiles the round, and resumes from the checkpoint if there is one. Fails with
  // INVALID_ARGUMENT for an option or a client that does not fit the model, and as
  // CheckpointFolder does.
  static absl::StatusOr<Trainer> Create(Model model, std::vector<ClientData> clients,
                                        TrainerOptions options, Context context = DefaultContext());

  // The same on sites, which test the model too unless the options have a test set. The trainer
  // then uses its attachment itself. Fails with INVALID_ARGUMENT for options that need more of a
  // site than its part in a sum: docs/guides/sites.md lists them.
  static absl::StatusOr<Trainer> Create(Model model, SiteClients sites, TrainerOptions options);

  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Runs the next round, evaluates it if that is due, and saves it.
  //
  // A client whose update is not finite has no weight. Fails with INVALID_ARGUMENT if that leaves
  // no client, or if the model would stop being finite. After any failure or cancellation the
  // trainer is at its last whole round, and may go on. A round whose evaluation fails is whole: it
  // is kept and saved without the test's figures.
  absl::StatusOr<RoundSummary> Step(const RoundOptions& options = {});

  // Steps until `rounds` rounds are done in all, or until finished(). The last round is always
  // evaluated. Calls `on_round`, which may be null, after each new round. Fails with
  // FAILED_PRECONDITION if more rounds than that are done already.
  absl::Status Run(int64_t rounds, const std::function<void(const RoundSummary&)>& on_round = {},
                   const CancelToken& cancel = {});

  // Whether the last round reached the target, or the privacy budget allows no further one.
  bool finished() const;

  // "loss" and each metric, as means over all the rows. NaN if there are none.
  absl::StatusOr<Figures> Evaluate(std::span<const ClientData> parts,
                                   const CancelToken& cancel = {}) const;
  // The same for each client, with its own local layers. `data` has an entry for each client.
  absl::StatusOr<std::vector<Figures>> EvaluateClients(std::span<const ClientData> data,
                                                       const CancelToken& cancel = {}) const;

  // Lets go of the folder of checkpoints, as destroying the trainer does. If there was one, Step
  // then fails with FAILED_PRECONDITION.
  void Close();

  // Replaces Model::evaluate. Fails as Model::Check does, or if the options' test data does not
  // fit.
  absl::Status set_evaluate(Computation evaluate);

  const Model& model() const;
  int64_t round() const;  // How many are done.
  // Of every round, those before a resume included.
  const std::vector<RoundSummary>& history() const;

  // The server's tensors, in which local layers keep their first values; and a client's.
  ModelTensors tensors() const;
  absl::StatusOr<ModelTensors> TensorsOf(int64_t client) const;

  // A value of the caller's own, which is saved in each checkpoint and restored from it. It starts
  // as the empty tuple. From a checkpoint of Muster 0.1 it is the digests of the workers' data.
  const Value& attachment() const;
  void set_attachment(Value value);

 private:
  class Impl;
  explicit Trainer(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster
