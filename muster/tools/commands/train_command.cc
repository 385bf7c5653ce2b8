// `muster train`, and `muster split`, which prepares workers' folders for it.
#include <atomic>
#include <cstdio>
#include <variant>

#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"
#include "muster/base/support/log.h"
#include "muster/learning/file_resolver.h"
#include "muster/learning/model_file.h"
#include "muster/learning/support/outputs.h"
#include "muster/learning/training.h"
#include "muster/sites/site_training.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/accept_flags.h"
#include "muster/tools/flags/device_flags.h"
#include "muster/tools/flags/flag_values.h"
#include "muster/tools/flags/limit_flags.h"
#include "muster/tools/flags/pool_flags.h"
#include "muster/tools/flags/population_flags.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/flags/training_flags.h"
#include "muster/tools/internal/curve_plot.h"
#include "muster/tools/internal/round_display.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

constexpr Flag::Range kPositive{1, 1e9};

using AnyModel = std::variant<Classifier, Model>;

// A built-in model's name wins, so that a stray file cannot change what a command means.
absl::StatusOr<AnyModel> FindModel(const std::string& name) {
  if (absl::StatusOr<Classifier> standard = StandardClassifier(name); standard.ok())
    return *std::move(standard);
  std::error_code ignored;
  if (!fs::exists(name, ignored)) {
    return NotFound("--model must be softmax, mlp, cnn or a model's file, and there is no file ",
                    Quote(name));
  }
  MUSTER_ASSIGN_OR_RETURN(Model model, LoadModel(name));
  return model;
}

// As in Python, 1 is one client, and 1.0 is all of them.
absl::Status SetCohort(const std::string& text, TrainingOptions& options) {
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count > 0) {
    options.cohort = count;
  } else if (double share = 0; absl::SimpleAtod(text, &share) && share > 0 && share <= 1) {
    options.cohort_share = share;
  } else {
    return InvalidArgument("--cohort takes a count from 1, or a share up to 1.0, and not ",
                           Quote(text));
  }
  return absl::OkStatus();
}

class TrainCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<Flag> model = {
        {"--model", &model_, "softmax, mlp, cnn, or a file that muster.torch.save wrote"}};
    const std::vector<Flag> common = {
        {"--rounds", &options_.rounds, "How many rounds to train for", kPositive},
        {"--cohort", &cohort_,
         "How many clients take part in a round, or a share such as 0.1; by default up to 10"},
        {"--epochs", &options_.epochs,
         "A client's passes over its examples in a round; by default 1, or up to 5 for small "
         "clients",
         kPositive},
        {"--batch-size", &options_.batch_size, "The examples in a client's step", kPositive},
        {"--learning-rate", &options_.learning_rate,
         "The clients' rate; for sgd by default 0.1, or 0.02 in a built-in model's regression",
         Flag::Range{0, 1e9}},
        {"--init", &options_.init, "A .safetensors or .npz file with the first weights"},
        {"--save", &options_.save,
         "A file for the last weights: .safetensors for PyTorch, or .npz for NumPy"},
        {"--checkpoint", &options_.checkpoint,
         "A folder to save each round in, and to resume from"},
        {"--eval-every", &options_.eval_every,
         "The rounds between evaluations; 0 evaluates only the last", Flag::Range{0, 1e9}},
        {"--plot", &plot_, "An .svg file to draw the curves in"},
        {"--json", &json_, "Print one JSON object a round"},
        {"--threads", &local_.threads, "Compute threads; 0 is one for each usable core",
         Flag::Range{0, 4096}}};
    const std::vector<Flag> for_pools = {
        {"--data-on-workers", &options_.data_on_workers,
         "Train on what `muster split` wrote; --data then needs only the test set"},
        {"--data-root", &local_.engine.data_root,
         "With --data-on-workers and no workers: the folder that holds the clients"}};
    const std::vector<Flag> for_sites = {
        {"--classes", &classes_,
         "The labels, with commas between, if some are too rare for any site to name"}};
    return Joined({model, population_.Common(), common, algorithm_.Flags(), optimizer_.Flags(),
                   population_.ForReading(), privacy_.Flags(), experiment_.Flags(),
                   device_.After({}), pool_.After({}), Grouped(PoolFlags::kHeading, for_pools),
                   accept_.Flags(), Grouped("Sites", for_sites), tls_.After({}),
                   limits_.After({})});
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(ApplyFlags());
    MUSTER_ASSIGN_OR_RETURN(const AnyModel model, FindModel(model_));
    const RoundDisplay display = json_ ? JsonDisplay() : HumanDisplay(options_.rounds);
    const auto on_round = [&](const RoundReport& report) {
      has_finished_a_round_ = true;
      display(report);
    };
    MUSTER_ASSIGN_OR_RETURN(const RoundReport last, accept_.has_address()
                                                        ? TrainOnSites(model, on_round)
                                                        : Simulate(model, on_round));
    if (last.round < options_.rounds) {
      LogInfo("stopped after round ", last.round, " of ", options_.rounds, ReasonToStop(last));
    }
    if (plot_.empty()) return absl::OkStatus();
    return WriteWholeFile(plot_, {PlotCurves(TitleOf(last), last.curve)}, Durability::kOnDisk);
  }

  bool SavesOnSignal() const override { return !options_.save.empty() || !plot_.empty(); }

  // A run that has nothing to save yet need not finish reading its data.
  bool Interrupt() override {
    if (!SavesOnSignal()) return false;
    stop_.Cancel(absl::CancelledError("stopped before any round had finished"));
    return has_finished_a_round_ || LooksLikeCheckpoint(options_.checkpoint);
  }

  bool IsPrivate() const override { return privacy_.any(); }

 private:
  absl::StatusOr<RoundReport> Simulate(const AnyModel& model, const RoundDisplay& on_round) {
    local_.data_resolver = MakeFileResolver(local_.engine.data_root);
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<ExecutorFactory> factory,
                            pool_.MakeFactory(local_, tls_.Get()));
    return std::visit(
        [&](const auto& chosen) { return Train(chosen, options_, std::move(factory), on_round); },
        model);
  }

  absl::StatusOr<RoundReport> TrainOnSites(const AnyModel& model, const RoundDisplay& on_round) {
    Population& population = options_.population;
    if (population.data != Population().data || population.clients ||
        population.partition.kind != Partition::Kind::kIid || pool_.has_workers()) {
      return InvalidArgument(
          "each site is one client with its own data, so --accept does not go with --data, "
          "--clients, --partition or --workers");
    }
    population.data.clear();
    MUSTER_ASSIGN_OR_RETURN(const auto coordinator, accept_.Start(local_, tls_.Get()));
    absl::StatusOr<RoundReport> last = std::visit(
        [&](const auto& chosen) { return Train(chosen, options_, *coordinator, on_round); }, model);
    if (last.ok()) LogParticipation(*coordinator);
    return last;
  }

  absl::Status ApplyFlags() {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_RETURN_IF_ERROR(device_.ApplyTo(local_.engine));
    MUSTER_ASSIGN_OR_RETURN(options_.population, population_.Get());
    if (cohort_) MUSTER_RETURN_IF_ERROR(SetCohort(*cohort_, options_));
    MUSTER_RETURN_IF_ERROR(algorithm_.ApplyTo(options_));
    MUSTER_RETURN_IF_ERROR(optimizer_.ApplyTo(options_));
    MUSTER_RETURN_IF_ERROR(privacy_.ApplyTo(options_));
    MUSTER_RETURN_IF_ERROR(experiment_.ApplyTo(options_));
    MUSTER_RETURN_IF_ERROR(accept_.Check());
    options_.classes = SplitList(classes_);
    if (!classes_.empty() && !accept_.has_address())
      return InvalidArgument("--classes needs --accept");
    if (tls_.Get() && !pool_.has_workers() && !accept_.has_address()) {
      return InvalidArgument("the TLS flags need --workers or --accept");
    }
    options_.stop = stop_.token();
    return absl::OkStatus();
  }

  std::string_view ReasonToStop(const RoundReport& last) const {
    if (!last.is_last) return "";
    const bool is_reached = options_.target && options_.target->IsReachedBy(
                                                   {.round = last.round, .figures = last.figures});
    return is_reached ? ": the target is reached" : ": the privacy budget is spent";
  }

  std::string TitleOf(const RoundReport& last) const {
    const std::string data = fs::path(options_.population.data).filename();
    const std::string privacy = DescribePrivacy(last.figures);
    return Concat(options_.algorithm.name(), ", ", fs::path(model_).filename().string(),
                  data.empty() ? "" : " on ", data, privacy.empty() ? "" : ", ", privacy);
  }

  std::string model_ = "mlp";
  std::optional<std::string> cohort_;
  std::string plot_;
  PopulationFlags population_;
  AlgorithmFlags algorithm_;
  OptimizerFlags optimizer_;
  PrivacyFlags privacy_;
  ExperimentFlags experiment_;
  TrainingOptions options_;
  LocalOptions local_;
  LimitFlags limits_;
  DeviceFlags device_;
  PoolFlags pool_;
  AcceptFlags accept_;
  TlsFlags tls_;
  std::string classes_;
  bool json_ = false;
  CancelSource stop_;
  std::atomic<bool> has_finished_a_round_ = false;
};

class SplitCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<Flag> own = {
        {"--workers", &workers_, "How many folders of clients to write", kPositive},
        {.name = "--out",
         .target = &out_,
         .help = "A new or empty folder to write in",
         .required = true},
        {"--model", &model_, "A model's file, to read the data as `muster train` would for it"}};
    return Joined({population_.Common(), own, population_.ForReading()});
  }

  absl::Status Run() override {
    MUSTER_ASSIGN_OR_RETURN(const Population population, population_.Get());
    MUSTER_ASSIGN_OR_RETURN(const AnyModel model, model_ ? FindModel(*model_) : AnyModel());
    MUSTER_ASSIGN_OR_RETURN(const int64_t clients, SplitPopulation(population, workers_, out_,
                                                                   std::get_if<Model>(&model)));
    std::puts(Concat("Wrote ", clients, " clients for ", workers_,
                     " workers. Give each worker its folder as --data-root, from ", out_,
                     "/worker-0 on. Then run:\n  muster train", model_ ? " --model " + *model_ : "",
                     " --data-on-workers --data ", out_, "/driver --clients ", clients,
                     " --partition ", population.partition, " --seed ", population.seed,
                     " --workers ADDRESSES")
                  .c_str());
    return absl::OkStatus();
  }

 private:
  PopulationFlags population_;
  int workers_ = 2;
  std::string out_;
  std::optional<std::string> model_;
};

}  // namespace

std::unique_ptr<Command> MakeTrainCommand() { return std::make_unique<TrainCommand>(); }
std::unique_ptr<Command> MakeSplitCommand() { return std::make_unique<SplitCommand>(); }

}  // namespace muster::internal
