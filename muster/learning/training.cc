#include "muster/learning/training.h"

#include <cmath>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/executors/context.h"
#include "muster/learning/run/run_options.h"
#include "muster/learning/support/outputs.h"
#include "muster/learning/support/training_on_sites.h"
#include "muster/learning/support/weights_format.h"
#include "muster/learning/trainer.h"
#include "muster/learning/training/batch_fit.h"
#include "muster/learning/training/classifier_models.h"
#include "muster/learning/training/run_data.h"
#include "muster/learning/weights_file.h"

namespace muster {
namespace {

using internal::RunData;
using OnRound = std::function<void(const RoundReport&)>;

// The test set is evaluated in batches whose activations stay small.
constexpr int64_t kEvaluationBatch = 32;

constexpr int64_t kUsualCohort = 10;
// Clients of a few rows would otherwise take one step a round, and learn little in a usual run.
constexpr double kFewestSteps = 5;

constexpr double kUsualRate = 0.1;
// Unlike that of the cross-entropy, the gradient of a squared error has no bound. One far row would
// make SGD diverge at the usual rate, or without clipping.
constexpr double kRegressionRate = 0.02;
constexpr double kRegressionClipNorm = 5;

// What Train has made of its model and its data.
struct Task {
  Model model;
  Value encoding;
  bool is_classifier = false;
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
  MUSTER_RETURN_IF_ERROR(options.optimizer.Completed().status());
  internal::FilePlan files;
  files.AddInput("--data", population.data);
  files.AddInput("--init", options.init);
  files.AddOutput("--save", options.save, internal::WeightsFormat(options.save));
  files.AddOutputFolder("--checkpoint", options.checkpoint, internal::IsCheckpointName);
  return files.Check();
}

absl::Status CheckOptions(const TrainingOptions& options, const ExecutorFactory* factory) {
  if (factory == nullptr) return InvalidArgument("training needs an executor factory");
  return CheckOptions(options);
}

absl::Status CheckOptionsForSites(const TrainingOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckOptions(options));
  if (options.data_on_workers) return InvalidArgument("--data-on-workers does not apply to sites");
  if (!options.schedule.empty()) MUSTER_RETURN_IF_ERROR(ParseSchedule(options.schedule).status());
  return internal::CheckSuitsSites(
      {.algorithm = options.algorithm,
       .local = options.local,
       .aggregator = options.aggregator,
       .privacy = options.privacy,
       .attack = options.attack,
       .client_tests = std::vector<ClientData>(options.client_test_share > 0 ? 1 : 0)});
}

int64_t EpochsOf(const TrainingOptions& options, const RunData& data) {
  if (options.epochs) return *options.epochs;
  // Under privacy, no setting may follow from the clients' sizes.
  if (options.privacy || data.columns().encoding.elements().empty()) return 1;
  const double batches =
      std::max(1.0, std::ceil(data.rows_a_client() / static_cast<double>(options.batch_size)));
  const auto epochs = static_cast<int64_t>(std::ceil(kFewestSteps / batches));
  if (epochs > 1) {
    internal::LogInfo("the clients are small, so each makes ", epochs,
                      " passes a round; --epochs changes that");
  }
  return epochs;
}

Optimizer OptimizerOf(const TrainingOptions& options, bool is_regression) {
  Optimizer optimizer = options.optimizer;
  std::optional<double> rate = options.learning_rate;
  if (optimizer.kind == Optimizer::Kind::kSgd) {
    rate = rate.value_or(is_regression ? kRegressionRate : kUsualRate);
    if (is_regression && !optimizer.clip_norm) optimizer.clip_norm = kRegressionClipNorm;
  }
  for (Optimizer::Group& group : optimizer.groups) {
    if (!group.learning_rate) group.learning_rate = rate;
  }
  return optimizer;
}

CheckpointFolder::Settings SettingsOf(const TrainingOptions& options, const Task& task,
                                      const RunData& data) {
  // A classifier's first weights follow from the seed, and it goes by its name alone, so that its
  // checkpoints outlast changes in how its graph is written.
  const ModelTensors& first = task.model.tensors;
  const bool has_given_weights = !task.is_classifier || !options.init.empty();
  CheckpointFolder::Settings settings = {
      {"init",
       has_given_weights
           ? Value::Tuple({first.weights, first.buffers, first.frozen}).ComputeDigest().ToString()
           : ""},
      {"schedule", options.schedule}};
  if (task.is_classifier) settings.emplace_back("computation", "");
  for (auto& setting : data.Settings()) settings.push_back(std::move(setting));
  return settings;
}

absl::StatusOr<TrainerOptions> TrainerOptionsOf(const TrainingOptions& options, const Task& task,
                                                const RunData& data) {
  const internal::ClientColumns& columns = data.columns();
  const int64_t cohort = options.cohort.value_or(
      data.sites() ? data.num_clients() : std::min(kUsualCohort, data.num_clients()));
  if (cohort < 1 || cohort > data.num_clients())
    return SampleCohort(data.num_clients(), cohort, 0, 0).status();
  TrainerOptions all{.optimizer = OptimizerOf(options, task.is_classifier && columns.classes == 0),
                     .batch_size = options.batch_size,
                     .epochs = EpochsOf(options, data),
                     .shuffle = options.shuffle,
                     .cohort = cohort,
                     .algorithm = options.algorithm,
                     .local = options.local,
                     .aggregator = options.aggregator,
                     .privacy = options.privacy,
                     .planned_rounds = options.rounds,
                     .dropout_rate = options.dropout_rate,
                     .attack = options.attack,
                     .target = options.target,
                     .client_tests = data.ClientTests(),
                     .eval_every = options.eval_every,
                     // Another model's loss may compare the rows of a batch, or need much memory.
                     .eval_batch_size = task.is_classifier ? kEvaluationBatch : options.batch_size,
                     .seed = options.population.seed,
                     .checkpoint = options.checkpoint};
  if (options.cohort_share) all.cohort = *options.cohort_share;
  if (!options.schedule.empty()) {
    MUSTER_ASSIGN_OR_RETURN(all.schedule, ParseSchedule(options.schedule));
  }
  if (all.attack && all.attack->kind == Attack::Kind::kFlipLabels && all.attack->classes == 0) {
    if (columns.classes == 0)
      return InvalidArgument("an attack on the labels needs labels that are classes");
    all.attack->classes = columns.classes;
  }
  // With local layers, the server has no whole model to test.
  if (columns.test_rows() > 0 && task.model.evaluate && options.local.empty())
    all.test = {{columns.test}};
  if (!options.checkpoint.empty()) all.checkpoint_settings = SettingsOf(options, task, data);
  return all;
}

// Brings the report up to the trainer's last round.
void Update(RoundReport& report, const Trainer& trainer, int64_t rounds) {
  const std::vector<RoundSummary>& history = trainer.history();
  // The last round may have been tested since.
  if (!report.curve.empty()) report.curve.pop_back();
  for (size_t i = report.curve.size(); i < history.size(); ++i) {
    const Figures& figures = history[i].figures;
    report.curve.push_back({static_cast<float>(FindFigure(figures, "loss").value_or(std::nan(""))),
                            FindFigure(figures, "accuracy"), FindFigure(figures, "test_loss")});
  }
  const RoundSummary& last = history.back();
  report.round = trainer.round();
  report.seconds = last.seconds;
  report.loss = report.curve.back().loss;
  report.accuracy = report.curve.back().accuracy;
  report.dropped = static_cast<int64_t>(FindFigure(last.figures, "dropped").value_or(0));
  report.weights = trainer.tensors().weights;
  report.weights_hash = last.weights_hash ? *last.weights_hash : report.weights.ComputeDigest();
  report.figures = last.figures;
  report.sites = last.sites;
  report.device = last.device;
  report.is_last = report.round == rounds || trainer.finished();
}

absl::StatusOr<RoundReport> RunRounds(Trainer& trainer, RunData& data,
                                      const TrainingOptions& options, const Context& context,
                                      const OnRound& on_round) {
  const CancelSource interruption(options.cancel);
  const CancelRegistration on_stop = options.stop.OnCancel(
      [interruption, stop = options.stop] { interruption.Cancel(stop.status()); });
  const int64_t resumed = trainer.round();
  RoundReport report;
  const auto report_round = [&](const RoundSummary& /*summary*/) {
    Update(report, trainer, options.rounds);
    if (on_round) on_round(report);
    report.weights = {};  // So that the next round may update them in place.
  };
  absl::Status status = data.IdentifyWorkersData(context, interruption.token(), trainer);
  if (status.ok()) status = trainer.Run(options.rounds, report_round, interruption.token());
  // Rounds that a site's privacy budget has paid for cannot be run again, so their model is kept.
  if (data.sites() && data.sites()->privacy && absl::IsResourceExhausted(status) &&
      trainer.round() > 0) {
    internal::LogWarning("the run ends after round ", trainer.round(), ": ", status.message());
    status = absl::OkStatus();
  }
  // After a request to stop, any failure counts as its effect: Ctrl-C also ends the workers that
  // were started from the same terminal.
  if (!status.ok() && !(options.stop.cancelled() && trainer.round() > 0)) return status;
  if (trainer.round() == 0)
    return ResourceExhausted("the privacy budget does not allow a single round");

  const int64_t reported = std::max(report.round, resumed);
  Update(report, trainer, options.rounds);
  if (report.round == resumed) report.seconds = 0;
  // A round whose evaluation was cut short has finished all the same.
  if (on_round && (report.round > reported || (report.round == resumed && report.is_last)))
    on_round(report);
  return report;
}

absl::StatusOr<RoundReport> Run(Task task, RunData& data, const TrainingOptions& options,
                                const Context& context, const OnRound& on_round) {
  if (!options.init.empty()) {
    MUSTER_ASSIGN_OR_RETURN(task.model.tensors,
                            LoadWeights(options.init, task.model, task.encoding));
  }
  MUSTER_ASSIGN_OR_RETURN(TrainerOptions all, TrainerOptionsOf(options, task, data));
  MUSTER_ASSIGN_OR_RETURN(
      Trainer trainer,
      data.sites()
          ? Trainer::Create(std::move(task.model), *data.sites(), std::move(all))
          : Trainer::Create(std::move(task.model), data.Clients(), std::move(all), context));
  MUSTER_ASSIGN_OR_RETURN(RoundReport last, RunRounds(trainer, data, options, context, on_round));
  if (options.save.empty()) return last;
  if (!options.local.empty()) {
    internal::LogWarning("the local layers stay with the clients, so ", Quote(options.save),
                         " has their first values");
  }
  MUSTER_RETURN_IF_ERROR(
      SaveWeights(options.save, trainer.model(), trainer.tensors(), task.encoding));
  return last;
}

}  // namespace

absl::StatusOr<RoundReport> Train(const Classifier& classifier, const TrainingOptions& options,
                                  std::shared_ptr<ExecutorFactory> factory,
                                  const OnRound& on_round) {
  MUSTER_RETURN_IF_ERROR(CheckOptions(options, factory.get()));
  MUSTER_ASSIGN_OR_RETURN(RunData data, RunData::Read(options, nullptr));
  const Context context(std::move(factory));
  MUSTER_ASSIGN_OR_RETURN(
      Model model, ModelForData(classifier, data.columns(), options.population.seed, context));
  return Run({std::move(model), data.columns().encoding, /*is_classifier=*/true}, data, options,
             context, on_round);
}

absl::StatusOr<RoundReport> Train(const Model& model, const TrainingOptions& options,
                                  std::shared_ptr<ExecutorFactory> factory,
                                  const OnRound& on_round) {
  MUSTER_RETURN_IF_ERROR(CheckOptions(options, factory.get()));
  MUSTER_RETURN_IF_ERROR(model.Check());
  MUSTER_ASSIGN_OR_RETURN(RunData data, RunData::Read(options, &model.batch));
  const bool standardize = options.population.table.standardize.value_or(false);
  MUSTER_ASSIGN_OR_RETURN(internal::FittedModel fitted,
                          FitModel(model, data.columns(), standardize));
  return Run({std::move(fitted.model), std::move(fitted.encoding)}, data, options,
             Context(std::move(factory)), on_round);
}

absl::StatusOr<RoundReport> internal::TrainOnSites(const Classifier& classifier,
                                                   const TrainingOptions& options,
                                                   AgreeWithSites agree, const OnRound& on_round) {
  MUSTER_RETURN_IF_ERROR(CheckOptionsForSites(options));
  MUSTER_ASSIGN_OR_RETURN(SiteClients sites, agree(nullptr));
  const Context context(sites.factory);
  RunData data = RunData::AtSites(options, std::move(sites));
  MUSTER_ASSIGN_OR_RETURN(
      Model model, ModelForData(classifier, data.columns(), options.population.seed, context));
  return Run({std::move(model), data.columns().encoding, /*is_classifier=*/true}, data, options,
             context, on_round);
}

absl::StatusOr<RoundReport> internal::TrainOnSites(const Model& model,
                                                   const TrainingOptions& options,
                                                   AgreeWithSites agree, const OnRound& on_round) {
  MUSTER_RETURN_IF_ERROR(CheckOptionsForSites(options));
  MUSTER_RETURN_IF_ERROR(model.Check());
  MUSTER_ASSIGN_OR_RETURN(SiteClients sites, agree(&model.batch));
  const Context context(sites.factory);
  RunData data = RunData::AtSites(options, std::move(sites));
  return Run({model, data.columns().encoding}, data, options, context, on_round);
}

}  // namespace muster
