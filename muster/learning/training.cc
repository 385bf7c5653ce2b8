#include "muster/learning/training.h"

#include <cmath>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/table.h"
#include "muster/executors/context.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/data_digests.h"
#include "muster/learning/internal/workers_data.h"
#include "muster/learning/support/outputs.h"
#include "muster/learning/trainer.h"

namespace muster {
namespace {

// The test set is evaluated in batches whose activations stay small.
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

// What a checkpoint must share beyond the trainer's own settings, named as the flags of
// `muster train` are. A classifier goes by its name alone, so that its checkpoints outlast changes
// in how its graph is written.
CheckpointFolder::Settings SettingsOf(const TrainingOptions& options, const TrainingData& data) {
  const Population& population = options.population;
  const std::optional<double> test_share = population.table.test_share;
  const Value examples =
      Value::Tuple({options.data_on_workers ? Value() : data.train.all.Columns(),
                    Tensor::Vector<int64_t>(data.train.starts), data.test.Columns()});
  return {{"computation", ""},
          {"label-column", internal::NormalColumnName(population.table.label_column)},
          {"client-column", internal::NormalColumnName(population.table.client_column)},
          {"test-share", test_share ? Concat(*test_share) : ""},
          {"partition", population.partition.ToString()},
          {"data-on-workers", Concat(options.data_on_workers)},
          {"data", examples.ComputeDigest().ToString()}};
}

TrainerOptions TrainerOptionsOf(const TrainingOptions& options, const TrainingData& data) {
  TrainerOptions all{.optimizer = Optimizer::Sgd(options.learning_rate),
                     .batch_size = options.batch_size,
                     .epochs = data.epochs,
                     .shuffle = false,
                     .cohort = data.cohort,
                     .algorithm = options.algorithm,
                     .planned_rounds = options.rounds,
                     .eval_every = options.eval_every,
                     .eval_batch_size = kEvaluationBatch,
                     .seed = options.population.seed,
                     .checkpoint = options.checkpoint};
  if (data.test.size() > 0) all.test = {{data.test.Columns()}};
  if (!options.checkpoint.empty()) all.checkpoint_settings = SettingsOf(options, data);
  return all;
}

// `digests` is what each client's files must hold, and is read only once the rounds begin.
std::vector<ClientData> ClientsOf(const TrainingOptions& options, const TrainingData& data,
                                  const internal::ClientDigests& digests) {
  std::vector<ClientData> clients(data.clients);
  const std::string folder = internal::ClientsFolder(options.population, data.clients);
  for (int64_t client = 0; client < data.clients; ++client) {
    if (!options.data_on_workers) {
      clients[client].columns = data.train.Client(client).Columns();
      continue;
    }
    clients[client].reference = [&digests, folder, client, size = options.batch_size] {
      const std::string files = internal::PinnedClientUri(folder, client, digests[client]);
      return Computation::Data{.uri = Concat(files, "#batch=", size)};
    };
  }
  return clients;
}

// Checks the workers' data against the split and against the checkpoint's digests, if any.
absl::Status IdentifyData(const TrainingOptions& options, const TrainingData& data,
                          const Context& context, const CancelToken& cancel, Trainer& trainer,
                          internal::ClientDigests& digests) {
  if (!options.data_on_workers) return absl::OkStatus();
  const bool has_digests =
      trainer.attachment().CheckType(Type::Tensor(DType::kInt64, {-1, 2})).ok();
  const internal::ClientDigests resumed =
      has_digests ? internal::DigestsIn(trainer.attachment().tensor()) : internal::ClientDigests();
  const internal::ExpectedData expected{
      .folder = internal::ClientsFolder(options.population, data.clients),
      .clients = data.clients,
      .driver = internal::DigestOfDriverData(data),
      .written = data.written,
      .resumed = resumed};
  MUSTER_ASSIGN_OR_RETURN(digests, internal::IdentifyWorkersData(context, expected, cancel));
  trainer.set_attachment(internal::DigestsAsTensor(digests));
  return absl::OkStatus();
}

// Of the trainer's last round.
RoundReport ReportOf(const Trainer& trainer) {
  RoundReport report{.round = trainer.round(), .weights = trainer.tensors().weights};
  for (const RoundSummary& summary : trainer.history()) {
    report.seconds = summary.seconds;
    report.loss = static_cast<float>(FindFigure(summary.figures, "loss").value_or(std::nan("")));
    report.accuracy = FindFigure(summary.figures, "accuracy");
    report.dropped = static_cast<int64_t>(FindFigure(summary.figures, "dropped").value_or(0));
    report.curve.push_back({report.loss, report.accuracy});
  }
  return report;
}

}  // namespace

absl::StatusOr<RoundReport> Train(const Classifier& classifier, const TrainingOptions& options,
                                  std::shared_ptr<ExecutorFactory> factory,
                                  const std::function<void(const RoundReport&)>& on_round) {
  if (factory == nullptr) return InvalidArgument("training needs an executor factory");
  MUSTER_RETURN_IF_ERROR(CheckOptions(options));
  MUSTER_ASSIGN_OR_RETURN(const TrainingData data, ReadData(options));
  const Context context(std::move(factory));
  const Tensor& inputs = data.test.inputs;
  MUSTER_ASSIGN_OR_RETURN(
      Model model,
      ClassifierModel(classifier, {inputs.shape().AxesFrom(1), data.classes, inputs.dtype()},
                      options.population.seed, context));
  internal::ClientDigests digests;
  MUSTER_ASSIGN_OR_RETURN(Trainer trainer,
                          Trainer::Create(std::move(model), ClientsOf(options, data, digests),
                                          TrainerOptionsOf(options, data), context));

  const CancelSource interruption(options.cancel);
  const CancelRegistration on_stop = options.stop.OnCancel(
      [interruption, stop = options.stop] { interruption.Cancel(stop.status()); });
  const int64_t resumed = trainer.round();
  int64_t reported = resumed;
  absl::Status status =
      IdentifyData(options, data, context, interruption.token(), trainer, digests);
  const auto report_round = [&](const RoundSummary& summary) {
    reported = summary.round;
    if (on_round) on_round(ReportOf(trainer));
  };
  if (status.ok()) status = trainer.Run(options.rounds, report_round, interruption.token());
  // After a request to stop, any failure counts as its effect: Ctrl-C also ends the workers that
  // were started from the same terminal.
  if (!status.ok() && !(options.stop.cancelled() && trainer.round() > 0)) return status;

  RoundReport last = ReportOf(trainer);
  if (last.round == resumed) last.seconds = 0;
  // A round whose evaluation was cut short has finished all the same.
  if (on_round && (last.round > reported || resumed == options.rounds)) on_round(last);
  if (options.save.empty()) return last;
  MUSTER_RETURN_IF_ERROR(internal::WriteNpz(
      Value::Tuple({last.weights, data.encoding}, {"weights", "encoding"}), options.save));
  return last;
}

}  // namespace muster
