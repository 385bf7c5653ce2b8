// `muster train`, and `muster split`, which prepares workers' folders for it.
#include <cstdio>

#include "muster/base/status.h"
#include "muster/learning/file_resolver.h"
#include "muster/learning/training.h"
#include "muster/tools/internal/commands.h"
#include "muster/tools/internal/pool_flags.h"
#include "muster/tools/internal/round_display.h"

namespace muster::internal {
namespace {

constexpr Flag::Range kPositive{1, 1e9};

class PopulationFlags {
 public:
  std::vector<Flag> With(const std::vector<Flag>& others) {
    std::vector<Flag> flags = {
        {"--data", &population_.data,
         "A folder of IDX files, gzipped or not, named as MNIST's are"},
        {"--clients", &population_.clients, "How many clients share the training images",
         kPositive},
        {"--partition", &partition_, "How they are dealt out: iid, shards or dirichlet:ALPHA"},
        {"--seed", &population_.seed, "Decides the partition, the first weights and the cohorts"}};
    flags.insert(flags.end(), others.begin(), others.end());
    return flags;
  }

  absl::StatusOr<Population> Get() const {
    Population population = population_;
    MUSTER_ASSIGN_OR_RETURN(population.partition, Partition::Parse(partition_));
    return population;
  }

 private:
  Population population_;
  std::string partition_ = population_.partition.ToString();
};

class TrainCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return population_.With(pool_.After({
        {"--model", &model_, "softmax, mlp or cnn"},
        {"--cohort", &options_.cohort, "How many clients take part in a round", kPositive},
        {"--rounds", &options_.rounds, "How many rounds to train for", kPositive},
        {"--epochs", &options_.epochs, "A client's passes over its examples in a round", kPositive},
        {"--batch-size", &options_.batch_size, "The examples in a step of SGD", kPositive},
        {"--learning-rate", &options_.learning_rate, "The clients' rate of SGD",
         Flag::Range{0, 1e9}},
        {"--eval-every", &options_.eval_every,
         "The rounds between evaluations; 0 evaluates only the last", Flag::Range{0, 1e9}},
        {"--threads", &local_.threads, "The compute threads; 0 is one a core",
         Flag::Range{0, 4096}},
        {"--checkpoint", &options_.checkpoint,
         "A folder to save each round in, and to resume from"},
        {"--data-on-workers", &options_.data_on_workers,
         "Train on what `muster split` wrote; --data then needs only the test images"},
        {"--data-root", &local_.engine.data_root,
         "With --data-on-workers and no workers: the folder that holds the clients"},
        {"--json", &json_, "Print one JSON object a round"},
        {"--tls-ca", &tls_.ca_file, "With --workers: the CA that signed their certificates"},
        {"--tls-cert", &tls_.certificate_file, "With --workers: this driver's certificate"},
        {"--tls-key", &tls_.key_file, "With --workers: its private key"},
    }));
  }

  absl::Status Run() override {
    MUSTER_ASSIGN_OR_RETURN(const Classifier model, StandardClassifier(model_));
    MUSTER_ASSIGN_OR_RETURN(options_.population, population_.Get());
    local_.data_resolver = MakeFileResolver(local_.engine.data_root);
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<ExecutorFactory> factory,
                            pool_.MakeFactory(local_, tls_));
    return Train(model, options_, std::move(factory),
                 json_ ? JsonDisplay() : HumanDisplay(options_.rounds))
        .status();
  }

 private:
  PopulationFlags population_;
  std::string model_ = "mlp";
  TrainingOptions options_;
  LocalOptions local_;
  PoolFlags pool_;
  TlsOptions tls_;
  bool json_ = false;
};

class SplitCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return population_.With({
        {"--workers", &workers_, "How many folders of clients to write", kPositive},
        {.name = "--out",
         .target = &out_,
         .help = "A new or empty folder to write in",
         .required = true},
    });
  }

  absl::Status Run() override {
    MUSTER_ASSIGN_OR_RETURN(const Population population, population_.Get());
    MUSTER_RETURN_IF_ERROR(SplitPopulation(population, workers_, out_));
    std::puts(Concat("Wrote ", population.clients, " clients for ", workers_,
                     " workers. Give each worker its folder as --data-root, from ", out_,
                     "/worker-0 on. Then run:\n  muster train --data-on-workers --data ", out_,
                     "/driver --clients ", population.clients, " --partition ",
                     population.partition, " --seed ", population.seed, " --workers ADDRESSES")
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
