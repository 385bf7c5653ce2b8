// `muster train`, and `muster split`, which prepares workers' folders for it.
#include <atomic>
#include <cstdio>

#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"
#include "muster/base/support/log.h"
#include "muster/learning/file_resolver.h"
#include "muster/learning/support/outputs.h"
#include "muster/learning/training.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/limit_flags.h"
#include "muster/tools/flags/pool_flags.h"
#include "muster/tools/flags/population_flags.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/curve_plot.h"
#include "muster/tools/internal/round_display.h"

namespace muster::internal {
namespace {

constexpr Flag::Range kPositive{1, 1e9};

class TrainCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    Algorithm& algorithm = options_.algorithm;
    return Joined(
        {population_.Common(), population_.ForReading(),
         limits_.After(tls_.After(pool_.After({
             {"--model", &model_, "softmax, mlp or cnn"},
             {"--algorithm", &algorithm_, "fedavg, fedprox, fedavgm or fedadam"},
             {"--cohort", &options_.cohort,
              "How many clients take part in a round; by default up to 10", kPositive},
             {"--rounds", &options_.rounds, "How many rounds to train for", kPositive},
             {"--epochs", &options_.epochs,
              "A client's passes over its examples in a round; by default 1, or up to 5 for a "
              "file's "
              "small clients",
              kPositive},
             {"--batch-size", &options_.batch_size, "The examples in a step of SGD", kPositive},
             {"--learning-rate", &options_.learning_rate, "The clients' rate of SGD",
              Flag::Range{0, 1e9}},
             {"--server-learning-rate", &algorithm.server_learning_rate,
              "The server's rate; by default 1, or for fedadam 0.01"},
             {"--server-momentum", &algorithm.server_momentum,
              "For fedavgm and fedadam; by default 0.9"},
             {"--proximal-strength", &algorithm.proximal_strength,
              "For fedprox: how hard clients are pulled to the server's weights; by default 0.01"},
             {"--adam-beta2", &algorithm.adam_beta2, "For fedadam; by default 0.99"},
             {"--adam-epsilon", &algorithm.adam_epsilon, "For fedadam; by default 0.001"},
             {"--save", &options_.save, "An .npz file to write the last weights to, for NumPy"},
             {"--plot", &plot_, "An .svg file to draw the loss and the accuracy in"},
             {"--eval-every", &options_.eval_every,
              "The rounds between evaluations; 0 evaluates only the last", Flag::Range{0, 1e9}},
             {"--threads", &local_.threads, "Compute threads; 0 is one for each usable core",
              Flag::Range{0, 4096}},
             {"--checkpoint", &options_.checkpoint,
              "A folder to save each round in, and to resume from"},
             {"--data-on-workers", &options_.data_on_workers,
              "Train on what `muster split` wrote; --data then needs only the test set"},
             {"--data-root", &local_.engine.data_root,
              "With --data-on-workers and no workers: the folder that holds the clients"},
             {"--json", &json_, "Print one JSON object a round"},
         })))});
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_ASSIGN_OR_RETURN(const Classifier model, StandardClassifier(model_));
    MUSTER_ASSIGN_OR_RETURN(options_.population, population_.Get());
    MUSTER_ASSIGN_OR_RETURN(options_.algorithm.kind, Algorithm::ParseKind(algorithm_));
    if (tls_.Get() && !pool_.has_workers()) return InvalidArgument("the TLS flags need --workers");
    local_.data_resolver = MakeFileResolver(local_.engine.data_root);
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<ExecutorFactory> factory,
                            pool_.MakeFactory(local_, tls_.Get()));
    const RoundDisplay display = json_ ? JsonDisplay() : HumanDisplay(options_.rounds);
    options_.stop = stop_.token();
    MUSTER_ASSIGN_OR_RETURN(const RoundReport last, Train(model, options_, std::move(factory),
                                                          [&](const RoundReport& report) {
                                                            has_finished_a_round_ = true;
                                                            display(report);
                                                          }));
    if (last.round < options_.rounds) {
      LogInfo("stopped after round ", last.round, " of ", options_.rounds);
    }
    if (plot_.empty()) return absl::OkStatus();
    const std::string data = std::filesystem::path(options_.population.data).filename();
    const std::string title =
        Concat(options_.algorithm.name(), ", ", model.name, data.empty() ? "" : " on ", data);
    return WriteWholeFile(plot_, {PlotCurves(title, last.curve)}, Durability::kOnDisk);
  }

  bool SavesOnSignal() const override { return !options_.save.empty() || !plot_.empty(); }

  // A run that has nothing to save yet need not finish reading its data.
  bool Interrupt() override {
    if (!SavesOnSignal()) return false;
    stop_.Cancel(absl::CancelledError("stopped before any round had finished"));
    return has_finished_a_round_ || LooksLikeCheckpoint(options_.checkpoint);
  }

 private:
  PopulationFlags population_;
  std::string model_ = "mlp";
  std::string algorithm_ = "fedavg";
  std::string plot_;
  TrainingOptions options_;
  LocalOptions local_;
  LimitFlags limits_;
  PoolFlags pool_;
  TlsFlags tls_;
  bool json_ = false;
  CancelSource stop_;
  std::atomic<bool> has_finished_a_round_ = false;
};

class SplitCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return Joined({population_.Common(),
                   population_.ForReading(),
                   {
                       {"--workers", &workers_, "How many folders of clients to write", kPositive},
                       {.name = "--out",
                        .target = &out_,
                        .help = "A new or empty folder to write in",
                        .required = true},
                   }});
  }

  absl::Status Run() override {
    MUSTER_ASSIGN_OR_RETURN(const Population population, population_.Get());
    MUSTER_ASSIGN_OR_RETURN(const int64_t clients, SplitPopulation(population, workers_, out_));
    std::puts(Concat("Wrote ", clients, " clients for ", workers_,
                     " workers. Give each worker its folder as --data-root, from ", out_,
                     "/worker-0 on. Then run:\n  muster train --data-on-workers --data ", out_,
                     "/driver --clients ", clients, " --partition ", population.partition,
                     " --seed ", population.seed, " --workers ADDRESSES")
                  .c_str());
    return absl::OkStatus();
  }

 private:
  PopulationFlags population_;
  int workers_ = 2;
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> MakeTrainCommand() { return std::make_unique<TrainCommand>(); }
std::unique_ptr<Command> MakeSplitCommand() { return std::make_unique<SplitCommand>(); }

}  // namespace muster::internal
