#include "muster/learning/training.h"

#include <chrono>
#include <cmath>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/table.h"
#include "muster/executors/context.h"
#include "muster/learning/checkpoint.h"
#include "muster/learning/fedavg.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/data_digests.h"
#include "muster/learning/internal/workers_data.h"
#include "muster/learning/support/outputs.h"

namespace muster {
namespace {

// The test set is evaluated in parts, which run in parallel, and in batches whose activations
// stay small.
constexpr int64_t kEvaluationParts = 16;
constexpr int64_t kEvaluationBatch = 32;

constexpr int64_t kUsualCohort = 10;
// Clients of a few rows would otherwise take one step a round, and learn little in a usual run.
constexpr double kFewestSteps = 5;

struct TrainingData : PopulationData {
  int64_t clients = 0;
  int64_t rows = 0;
  std::vector<Digest> written;  // As in DriverData::digests.
  int64_t cohort = 0;
  int64_t epochs = 0;
};

// Both are at the clients.
struct Cohort {
  Value data;
  Value ids;
};

// A run between two rounds.
struct Progress {
  Value state;  // The server's.
  RoundReport report;
  // With data on the workers, what each client's files must hold throughout the run.
  internal::ClientDigests digests;
  std::optional<absl::StatusOr<Cohort>> next_cohort;  // Drawn while the last round ran.
};

absl::Status CheckOptions(const TrainingOptions& options) {
  const auto at_least = [](std::string_view name, int64_t value, int64_t least) {
    return value >= least ? absl::OkStatus()
                          : InvalidArgument(name, " must be at least ", least, ", not ", value);
  };
  const Population& population = options.population;
  MUSTER_RETURN_IF_ERROR(at_least("the number of clients", population.clients.value_or(1), 1));
  MUSTER_RETURN_IF_ERROR(at_least("the number of rounds", options.rounds, 1));
  MUSTER_RETURN_IF_ERROR(at_least("the batch size", options.batch_size, 1));
  MUSTER_RETURN_IF_ERROR(at_least("the rounds between evaluations", options.eval_every, 0));
  MUSTER_RETURN_IF_ERROR(options.algorithm.Completed().status());
  internal::FilePlan files;
  files.AddInput("--data", population.data);
  files.AddOutput("--save", options.save, internal::kWeightsFormat);
  files.AddOutputFolder("--checkpoint", options.checkpoint, internal::IsCheckpointName);
  return files.Check();
}

int64_t UsualEpochs(const TrainingData& data, int64_t batch_size) {
  if (data.encoding.elements().empty()) return 1;
  const double rows = static_cast<double>(data.rows) / static_cast<double>(data.clients);
  const double batches = std::max(1.0, std::ceil(rows / static_cast<double>(batch_size)));
  return static_cast<int64_t>(std::ceil(kFewestSteps / batches));
}

absl::StatusOr<TrainingData> ReadData(const TrainingOptions& options) {
  TrainingData data;
  if (options.data_on_workers) {
    MUSTER_ASSIGN_OR_RETURN(internal::DriverData driver,
                            internal::ReadDriverData(options.population));
    data = {std::move(driver.data), driver.clients, driver.rows, std::move(driver.digests)};
  } else {
    MUSTER_ASSIGN_OR_RETURN(PopulationData all, ReadPopulation(options.population));
    const int64_t clients = all.train.num_clients();
    const int64_t rows = all.train.all.size();
    data = {std::move(all), clients, rows};
  }
  data.cohort = options.cohort.value_or(std::min(kUsualCohort, data.clients));
  if (data.cohort < 1 || data.cohort > data.clients) {
    return SampleCohort(data.clients, data.cohort, 0, 0).status();
  }
  data.epochs = options.epochs.value_or(UsualEpochs(data, options.batch_size));
  if (!options.epochs && data.epochs > 1) {
    internal::LogInfo("the clients are small, so each makes ", data.epochs,
                      " passes a round; --epochs changes that");
  }
  return data;
}

// Named as the flags of `muster train` are. The data comes last, because the others change its
// order.
CheckpointFolder::Settings SettingsOf(const Classifier& model, const TrainingOptions& options,
                                      const TrainingData& data) {
  const auto text = [](std::optional<double> number) { return number ? Concat(*number) : ""; };
  const Population& population = options.population;
  const Algorithm algorithm = options.algorithm.Completed().value_or(options.algorithm);
  const Value examples =
      Value::Tuple({options.data_on_workers ? Value() : data.train.all.Columns(),
                    Tensor::Vector<int64_t>(data.train.starts), data.test.Columns()});
  return {{"model", model.name},
          {"algorithm", std::string(algorithm.name())},
          {"server-learning-rate", text(algorithm.server_learning_rate)},
          {"server-momentum", text(algorithm.server_momentum)},
          {"proximal-strength", text(algorithm.proximal_strength)},
          {"adam-beta2", text(algorithm.adam_beta2)},
          {"adam-epsilon", text(algorithm.adam_epsilon)},
          {"label-column", internal::NormalColumnName(population.table.label_column)},
          {"client-column", internal::NormalColumnName(population.table.client_column)},
          {"test-share", text(population.table.test_share)},
          {"clients", Concat(data.clients)},
          {"cohort", Concat(data.cohort)},
          {"epochs", Concat(data.epochs)},
          {"batch-size", Concat(options.batch_size)},
          {"learning-rate", Concat(options.learning_rate)},
          {"partition", population.partition.ToString()},
          {"seed", Concat(population.seed)},
          {"data-on-workers", Concat(options.data_on_workers)},
          {"data", examples.ComputeDigest().ToString()}};
}

// Its state is <server=S,losses=float32[round],accuracies=float64[round],dropped=int64,
// digests=int64[client,2]>, with NaN for a round that was not evaluated. Checkpoints of Muster 0.1
// have only the first three.
Checkpoint CheckpointOf(const Progress& progress) {
  std::vector<float> losses;
  std::vector<double> accuracies;
  for (const CurvePoint& point : progress.report.curve) {
    losses.push_back(point.loss);
    accuracies.push_back(point.accuracy.value_or(std::nan("")));
  }
  return {progress.report.round,
          Value::Tuple(
              {progress.state, Tensor::Vector<float>(losses), Tensor::Vector<double>(accuracies),
               progress.report.dropped, internal::DigestsAsTensor(progress.digests)},
              {"server", "losses", "accuracies", "dropped", "digests"})};
}

absl::Status CheckCheckpointType(const Value& saved, const Type& server, int64_t rounds) {
  std::vector<Type> types = {server, Type::Tensor(DType::kFloat32, {rounds}),
                             Type::Tensor(DType::kFloat64, {rounds})};
  std::vector<std::string> names = {"server", "losses", "accuracies"};
  if (saved.is_tuple() && saved.elements().size() > types.size()) {
    types.insert(types.end(), {Type::Tensor(DType::kInt64), Type::Tensor(DType::kInt64, {-1, 2})});
    names.insert(names.end(), {"dropped", "digests"});
  }
  return Annotate(saved.CheckType(Type::Tuple(std::move(types), names)), "the checkpoint's model");
}

bool IsFinite(const Value& state) {
  if (state.is_tuple()) return std::ranges::all_of(state.elements(), IsFinite);
  return state.tensor().dtype() != DType::kFloat32 ||
         std::ranges::all_of(state.tensor().values<float>(),
                             [](float x) { return std::isfinite(x); });
}

class Trainer {
 public:
  Trainer(const TrainingOptions& options, TrainingData data, FedAvg fedavg, Context context)
      : options_(options),
        data_(std::move(data)),
        fedavg_(std::move(fedavg)),
        context_(std::move(context)),
        clients_folder_(internal::ClientsFolder(options.population, data_.clients)),
        interruption_(options.cancel),
        on_stop_(options.stop.OnCancel(
            [source = interruption_, stop = options.stop] { source.Cancel(stop.status()); })) {}

  absl::StatusOr<Progress> Start() const {
    MUSTER_ASSIGN_OR_RETURN(Value state, context_.Invoke(fedavg_.initialize, std::nullopt, For(0)));
    return Progress{std::move(state)};
  }

  absl::StatusOr<Progress> Resume(const Checkpoint& checkpoint) const {
    const std::string which = Concat("the checkpoint in ", Quote(options_.checkpoint));
    if (checkpoint.round > options_.rounds) {
      return FailedPrecondition(which, " is of round ", checkpoint.round, ", beyond the ",
                                options_.rounds, " rounds asked for");
    }
    const int64_t rounds = std::max<int64_t>(checkpoint.round, 1);
    const Value& saved = checkpoint.state;
    MUSTER_RETURN_IF_ERROR(
        CheckCheckpointType(saved, fedavg_.initialize.type().value_or(Type()).result(), rounds));
    if (!IsFinite(saved[0])) {
      return FailedPrecondition(which, " holds a model that is not finite; delete round ",
                                checkpoint.round, " to go back to the one before");
    }
    Progress progress{saved[0], {.round = rounds, .weights = fedavg_.WeightsIn(saved[0])}};
    for (int64_t i = 0; i < rounds; ++i) {
      CurvePoint& point = progress.report.curve.emplace_back();
      progress.report.loss = point.loss = saved[1].tensor().data<float>()[i];
      const double accuracy = saved[2].tensor().data<double>()[i];
      if (!std::isnan(accuracy)) point.accuracy = accuracy;
    }
    if (saved.elements().size() > 3) {
      progress.report.dropped = saved[3].tensor().scalar<int64_t>();
      progress.digests = internal::DigestsIn(saved[4].tensor());
    }
    return progress;
  }

  // Checks the workers' data against the split and against the checkpoint's digests, if any.
  absl::Status IdentifyData(Progress& progress) const {
    if (!options_.data_on_workers) return absl::OkStatus();
    const internal::ExpectedData expected{.folder = clients_folder_,
                                          .clients = data_.clients,
                                          .driver = internal::DigestOfDriverData(data_),
                                          .written = data_.written,
                                          .resumed = progress.digests};
    MUSTER_ASSIGN_OR_RETURN(
        progress.digests, internal::IdentifyWorkersData(context_, expected, interruption_.token()));
    return absl::OkStatus();
  }

  // If it fails, the report is still that of the round before.
  absl::Status RunRound(Progress& progress) const {
    const auto start = std::chrono::steady_clock::now();
    const int64_t round = progress.report.round + 1;
    MUSTER_RETURN_IF_ERROR(Annotate(interruption_.token().status(), "round ", round));
    if (!progress.next_cohort) progress.next_cohort = CohortOf(round, progress.digests);
    MUSTER_ASSIGN_OR_RETURN(Cohort cohort, *std::exchange(progress.next_cohort, std::nullopt));
    std::vector<Value> argument;
    argument.push_back(Value::AtServer(std::move(progress.state)));
    argument.push_back(std::move(cohort.data));
    argument.push_back(std::move(cohort.ids));
    Pending<Value> running =
        context_.InvokeAsync(fedavg_.round, Value::Tuple(std::move(argument)), For(round));
    if (round < options_.rounds) progress.next_cohort = CohortOf(round + 1, progress.digests);
    const absl::StatusOr<Value> result = std::move(running).Wait();
    MUSTER_RETURN_IF_ERROR(Annotate(result.status(), "round ", round));

    progress.state = result->member()[0];
    RoundReport& report = progress.report;
    report = {
        .round = round,
        .seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
        .loss = result->member()[1].tensor().scalar<float>(),
        .weights = fedavg_.WeightsIn(progress.state),
        .curve = std::move(report.curve),
        .dropped = result->member()[2].tensor().scalar<int64_t>()};
    report.curve.push_back({report.loss});
    return absl::OkStatus();
  }

  // Adds the accuracy, if it is due in this round.
  absl::Status Evaluate(RoundReport& report) const {
    const bool due = report.round == options_.rounds ||
                     (options_.eval_every > 0 && report.round % options_.eval_every == 0);
    if (!due || data_.test.size() == 0) return absl::OkStatus();
    const int64_t size = data_.test.size();
    const int64_t part_size = (size + kEvaluationParts - 1) / kEvaluationParts;
    std::vector<Pending<Value>> counts;
    for (int64_t first = 0; first < size; first += part_size) {
      const Examples part = data_.test.Rows(first, std::min(part_size, size - first));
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
    report.accuracy = static_cast<double>(correct) / static_cast<double>(size);
    report.curve.back().accuracy = report.accuracy;
    return absl::OkStatus();
  }

  absl::Status Save(const Value& weights) const {
    return internal::WriteNpz(Value::Tuple({weights, data_.encoding}, {"weights", "encoding"}),
                              options_.save);
  }

 private:
  // Every invocation has the same number of clients, so that one stack serves them all. The key is
  // given, and so does not depend on the arguments: no client's data changes another's draws.
  InvokeOptions For(int64_t round) const {
    return {.cancel = interruption_.token(),
            .num_clients = data_.cohort,
            .key = RandomKey::FromSeed(options_.population.seed, round)};
  }

  absl::StatusOr<Value> BatchesOf(int64_t client, const internal::ClientDigests& digests) const {
    if (!options_.data_on_workers) {
      return Sequence::FromSlices(data_.train.Client(client).Columns(), options_.batch_size);
    }
    const std::string files = internal::PinnedClientUri(clients_folder_, client, digests[client]);
    return Computation(Computation::Data{.uri = Concat(files, "#batch=", options_.batch_size)},
                       fedavg_.batches);
  }

  absl::StatusOr<Cohort> CohortOf(int64_t round, const internal::ClientDigests& digests) const {
    MUSTER_ASSIGN_OR_RETURN(
        const std::vector<int64_t> cohort,
        SampleCohort(data_.clients, data_.cohort, options_.population.seed, round));
    std::vector<Value> members;
    for (const int64_t client : cohort) {
      MUSTER_ASSIGN_OR_RETURN(members.emplace_back(), BatchesOf(client, digests));
    }
    return Cohort{Value::AtClients(std::move(members), fedavg_.batches),
                  Value::AtClients(std::vector<Value>(cohort.begin(), cohort.end()),
                                   Type::Tensor(DType::kInt64))};
  }

  const TrainingOptions& options_;
  TrainingData data_;
  FedAvg fedavg_;
  Context context_;
  std::string clients_folder_;
  CancelSource interruption_;  // By either of the options' tokens.
  CancelRegistration on_stop_;
};

absl::StatusOr<RoundReport> RunRounds(const Trainer& trainer, const TrainingOptions& options,
                                      const std::optional<CheckpointFolder>& checkpoints,
                                      const std::function<void(const RoundReport&)>& on_round) {
  std::optional<Checkpoint> saved;
  if (checkpoints) {
    MUSTER_ASSIGN_OR_RETURN(saved, checkpoints->Load());
  }
  MUSTER_ASSIGN_OR_RETURN(Progress progress, saved ? trainer.Resume(*saved) : trainer.Start());
  saved.reset();
  RoundReport& report = progress.report;
  // After a request to stop, any failure counts as its effect: Ctrl-C also ends the workers that
  // were started from the same terminal.
  const auto is_stopping = [&] { return options.stop.cancelled() && report.round > 0; };
  absl::Status status = trainer.IdentifyData(progress);
  while (status.ok()) {
    const bool is_new = report.round < options.rounds;
    if (is_new) status = trainer.RunRound(progress);
    if (!status.ok()) break;
    // A round whose evaluation is cut short has finished all the same, and is kept.
    status = trainer.Evaluate(report);
    if (!status.ok() && !is_stopping()) break;
    if (is_new && checkpoints) MUSTER_RETURN_IF_ERROR(checkpoints->Save(CheckpointOf(progress)));
    if (on_round) on_round(report);
    if (report.round == options.rounds) break;
  }
  if (!status.ok() && !is_stopping()) return status;
  if (!options.save.empty()) MUSTER_RETURN_IF_ERROR(trainer.Save(report.weights));
  return std::move(report);
}

}  // namespace

absl::StatusOr<RoundReport> Train(const Classifier& model, const TrainingOptions& options,
                                  std::shared_ptr<ExecutorFactory> factory,
                                  const std::function<void(const RoundReport&)>& on_round) {
  if (factory == nullptr) return InvalidArgument("training needs an executor factory");
  MUSTER_RETURN_IF_ERROR(CheckOptions(options));
  MUSTER_ASSIGN_OR_RETURN(TrainingData data, ReadData(options));
  const Tensor& inputs = data.test.inputs;
  MUSTER_ASSIGN_OR_RETURN(
      FedAvg fedavg, BuildFedAvg(model, {inputs.shape().AxesFrom(1), data.classes, data.epochs,
                                         options.learning_rate, options.algorithm, inputs.dtype(),
                                         /*takes_ids=*/true}));
  std::optional<CheckpointFolder> checkpoints;
  if (!options.checkpoint.empty()) {
    MUSTER_ASSIGN_OR_RETURN(
        checkpoints, CheckpointFolder::Open(options.checkpoint, SettingsOf(model, options, data)));
  }
  const Trainer trainer(options, std::move(data), std::move(fedavg), Context(std::move(factory)));
  return RunRounds(trainer, options, checkpoints, on_round);
}

}  // namespace muster
