#include "muster/learning/training.h"

#include <chrono>

#include "muster/base/status.h"
#include "muster/executors/context.h"
#include "muster/learning/checkpoint.h"
#include "muster/learning/fedavg.h"
#include "muster/learning/images.h"
#include "muster/learning/internal/client_folders.h"

namespace muster {
namespace {

// The test images are evaluated in parts, which run in parallel, and in batches whose activations
// stay small.
constexpr int64_t kEvaluationParts = 16;
constexpr int64_t kEvaluationBatch = 32;

struct TrainingData {
  LabelledImages test;
  std::optional<ClientImages> train;  // Unless it is on the workers.
  Shape image;
  int classes = 0;
};

absl::Status CheckOptions(const TrainingOptions& options) {
  const auto at_least = [](std::string_view name, int64_t value, int64_t least) {
    return value >= least ? absl::OkStatus()
                          : InvalidArgument(name, " must be at least ", least, ", not ", value);
  };
  const Population& population = options.population;
  MUSTER_RETURN_IF_ERROR(at_least("the number of clients", population.clients, 1));
  MUSTER_RETURN_IF_ERROR(at_least("the number of rounds", options.rounds, 1));
  MUSTER_RETURN_IF_ERROR(at_least("the batch size", options.batch_size, 1));
  MUSTER_RETURN_IF_ERROR(at_least("the rounds between evaluations", options.eval_every, 0));
  if (options.cohort >= 1 && options.cohort <= population.clients) return absl::OkStatus();
  return SampleCohort(population.clients, options.cohort, population.seed, 0).status();
}

absl::StatusOr<TrainingData> ReadData(const TrainingOptions& options) {
  const Population& population = options.population;
  TrainingData data;
  if (!options.data_on_workers) {
    MUSTER_ASSIGN_OR_RETURN(data.train, ReadClientImages(population.data, population.clients,
                                                         population.partition, population.seed));
  }
  MUSTER_ASSIGN_OR_RETURN(data.test, ReadTestImages(population.data));
  data.image = data.test.images.shape().AxesFrom(1);
  data.classes = data.test.CountClasses();
  if (!data.train) return data;
  const LabelledImages& train = data.train->all;
  data.classes = std::max(data.classes, train.CountClasses());
  if (train.images.shape().AxesFrom(1) != data.image) {
    return InvalidArgument("the training images in ", Quote(population.data), " are ",
                           train.images.TypeString(), ", but the test images are ",
                           data.test.images.TypeString());
  }
  return data;
}

// Named as the flags of `muster train` are. The data comes last, because the others change its
// order.
CheckpointFolder::Settings SettingsOf(const Classifier& model, const TrainingOptions& options,
                                      const TrainingData& data) {
  const Population& population = options.population;
  const Value train = data.train ? data.train->all.Columns() : Value();
  return {{"model", model.name},
          {"clients", Concat(population.clients)},
          {"cohort", Concat(options.cohort)},
          {"epochs", Concat(options.epochs)},
          {"batch-size", Concat(options.batch_size)},
          {"learning-rate", Concat(options.learning_rate)},
          {"partition", population.partition.ToString()},
          {"seed", Concat(population.seed)},
          {"data-on-workers", Concat(options.data_on_workers)},
          {"data", Value::Tuple({train, data.test.Columns()}).ComputeDigest().ToString()}};
}

class Trainer {
 public:
  Trainer(const TrainingOptions& options, TrainingData data, FedAvg fedavg, Context context)
      : options_(options),
        data_(std::move(data)),
        fedavg_(std::move(fedavg)),
        context_(std::move(context)) {}

  // The report of round 0.
  absl::StatusOr<RoundReport> Start() const {
    MUSTER_ASSIGN_OR_RETURN(Value weights,
                            context_.Invoke(fedavg_.initialize, std::nullopt, For(0)));
    return RoundReport{.weights = std::move(weights)};
  }

  absl::StatusOr<RoundReport> Resume(const Checkpoint& checkpoint) const {
    if (checkpoint.round > options_.rounds) {
      return FailedPrecondition("the checkpoint in ", Quote(options_.checkpoint), " is of round ",
                                checkpoint.round, ", beyond the ", options_.rounds,
                                " rounds asked for");
    }
    const Type state = fedavg_.round.type().value_or(Type()).result().member();
    MUSTER_RETURN_IF_ERROR(Annotate(checkpoint.state.CheckType(state), "the checkpoint's model"));
    return ReportOf(checkpoint.round, checkpoint.state);
  }

  absl::StatusOr<RoundReport> RunRound(RoundReport last) const {
    const auto start = std::chrono::steady_clock::now();
    const int64_t round = last.round + 1;
    MUSTER_ASSIGN_OR_RETURN(Value cohort, CohortOf(round));
    std::vector<Value> argument;
    argument.push_back(Value::AtServer(std::move(last.weights)));
    argument.push_back(std::move(cohort));
    const absl::StatusOr<Value> state =
        context_.Invoke(fedavg_.round, Value::Tuple(std::move(argument)), For(round));
    MUSTER_RETURN_IF_ERROR(Annotate(state.status(), "round ", round));
    RoundReport report = ReportOf(round, state->member());
    report.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return report;
  }

  absl::StatusOr<double> Evaluate(const RoundReport& report) const {
    const int64_t size = data_.test.size();
    const int64_t part_size = (size + kEvaluationParts - 1) / kEvaluationParts;
    std::vector<Pending<Value>> counts;
    for (int64_t first = 0; first < size; first += part_size) {
      const LabelledImages part = data_.test.Rows(first, std::min(part_size, size - first));
      MUSTER_ASSIGN_OR_RETURN(const Sequence batches,
                              Sequence::FromSlices(part.Columns(), kEvaluationBatch));
      counts.push_back(context_.InvokeAsync(
          fedavg_.count_correct, Value::Tuple({report.weights, batches}), For(report.round)));
    }
    int64_t correct = 0;
    for (Pending<Value>& pending : counts) {
      MUSTER_ASSIGN_OR_RETURN(const Value count, std::move(pending).Wait());
      correct += count.tensor().scalar<int64_t>();
    }
    return static_cast<double>(correct) / static_cast<double>(size);
  }

 private:
  static RoundReport ReportOf(int64_t round, const Value& state) {
    return {.round = round, .loss = state[1].tensor().scalar<float>(), .weights = state[0]};
  }

  // Every invocation has the same number of clients, so that one stack serves them all.
  InvokeOptions For(int64_t round) const {
    return {.cancel = options_.cancel,
            .num_clients = options_.cohort,
            .key = RandomKey::FromSeed(options_.population.seed, round)};
  }

  absl::StatusOr<Value> BatchesOf(int64_t client) const {
    if (data_.train) {
      return Sequence::FromSlices(data_.train->Client(client).Columns(), options_.batch_size);
    }
    const std::string folder = internal::ClientFolder(options_.population, client);
    return Computation(Computation::Data{.uri = Concat(folder, "#batch=", options_.batch_size)},
                       fedavg_.batches);
  }

  absl::StatusOr<Value> CohortOf(int64_t round) const {
    const Population& population = options_.population;
    MUSTER_ASSIGN_OR_RETURN(
        const std::vector<int64_t> cohort,
        SampleCohort(population.clients, options_.cohort, population.seed, round));
    std::vector<Value> members;
    for (const int64_t client : cohort) {
      MUSTER_ASSIGN_OR_RETURN(members.emplace_back(), BatchesOf(client));
    }
    return Value::AtClients(std::move(members), fedavg_.batches);
  }

  const TrainingOptions& options_;
  TrainingData data_;
  FedAvg fedavg_;
  Context context_;
};

absl::StatusOr<RoundReport> RunRounds(const Trainer& trainer, const TrainingOptions& options,
                                      const std::optional<CheckpointFolder>& checkpoints,
                                      const std::function<void(const RoundReport&)>& on_round) {
  std::optional<Checkpoint> saved;
  if (checkpoints) {
    MUSTER_ASSIGN_OR_RETURN(saved, checkpoints->Load());
  }
  MUSTER_ASSIGN_OR_RETURN(RoundReport report, saved ? trainer.Resume(*saved) : trainer.Start());
  saved.reset();
  do {
    if (report.round < options.rounds) {
      MUSTER_ASSIGN_OR_RETURN(report, trainer.RunRound(std::move(report)));
      const Value state = Value::Tuple({report.weights, report.loss}, {"weights", "loss"});
      if (checkpoints) MUSTER_RETURN_IF_ERROR(checkpoints->Save({report.round, state}));
    }
    if (report.round == options.rounds ||
        (options.eval_every > 0 && report.round % options.eval_every == 0)) {
      MUSTER_ASSIGN_OR_RETURN(report.accuracy, trainer.Evaluate(report));
    }
    if (on_round) on_round(report);
  } while (report.round < options.rounds);
  return report;
}

}  // namespace

absl::StatusOr<RoundReport> Train(const Classifier& model, const TrainingOptions& options,
                                  std::shared_ptr<ExecutorFactory> factory,
                                  const std::function<void(const RoundReport&)>& on_round) {
  if (factory == nullptr) return InvalidArgument("training needs an executor factory");
  MUSTER_RETURN_IF_ERROR(CheckOptions(options));
  MUSTER_ASSIGN_OR_RETURN(TrainingData data, ReadData(options));
  MUSTER_ASSIGN_OR_RETURN(
      FedAvg fedavg,
      BuildFedAvg(model, {data.image, data.classes, options.epochs, options.learning_rate}));
  std::optional<CheckpointFolder> checkpoints;
  if (!options.checkpoint.empty()) {
    MUSTER_ASSIGN_OR_RETURN(
        checkpoints, CheckpointFolder::Open(options.checkpoint, SettingsOf(model, options, data)));
  }
  const Trainer trainer(options, std::move(data), std::move(fedavg), Context(std::move(factory)));
  return RunRounds(trainer, options, checkpoints, on_round);
}

}  // namespace muster
