// The state of a Trainer, and its round.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "muster/learning/round/compiled_round.h"
#include "muster/learning/run/arrivals.h"
#include "muster/learning/run/cohort.h"
#include "muster/learning/run/evaluator.h"
#include "muster/learning/trainer.h"

namespace muster {

class Trainer::Impl {
 public:
  Impl(Model model, TrainerOptions options, Context context,
       std::optional<SiteClients> sites = std::nullopt)
      : model_(std::move(model)),
        options_(std::move(options)),
        context_(std::move(context)),
        sites_(std::move(sites)) {}

  // In run/starting.cc.
  absl::Status Start(std::vector<ClientData> clients);
  absl::Status SetEvaluation(std::optional<Computation> evaluate);

  // In run/stepping.cc.
  absl::StatusOr<RoundSummary> Step(const RoundOptions& options);
  // Adds the tests' figures to the last round's summary, unless it has them.
  absl::Status TestLastRound(const CancelToken& cancel);
  absl::StatusOr<Figures> Evaluate(std::span<const ClientData> parts,
                                   const CancelToken& cancel) const;
  absl::StatusOr<std::vector<Figures>> EvaluateClients(std::span<const ClientData> data,
                                                       const CancelToken& cancel) const;
  ModelTensors tensors() const { return {server_[0], server_[1], model_.tensors.frozen}; }
  absl::StatusOr<ModelTensors> TensorsOf(int64_t client) const;
  bool finished() const;
  void Close() { checkpoints_.reset(); }

  int64_t round() const { return std::ssize(history_); }
  const std::vector<RoundSummary>& history() const { return history_; }
  const Model& model() const { return model_; }
  Value& attachment() { return attachment_; }

 private:
  // A round that has run, and is yet to replace the trainer's state.
  struct Outcome {
    Value server;
    std::optional<internal::Arrivals> arrivals;
    Figures figures;
    std::vector<std::string> sites;
  };

  absl::StatusOr<std::optional<Checkpoint>> OpenCheckpoints(const internal::RoundPlan& plan);
  absl::Status StartPrivacy(internal::RoundPlan& plan, const std::optional<Checkpoint>& saved);
  absl::Status Resume(const Checkpoint& saved);
  absl::Status CheckTarget() const;
  bool TestsAtSites() const { return sites_ && sites_->test && evaluator_; }

  absl::StatusOr<Outcome> Train(const RoundOptions& options);
  absl::StatusOr<Value> RoundInputs(const RoundOptions& options, Figures& figures) const;
  absl::StatusOr<std::vector<int64_t>> ChooseClients(const RoundOptions& options);
  absl::StatusOr<std::vector<internal::Participant>> ChooseCohort(const RoundOptions& options,
                                                                  const Value& model,
                                                                  Outcome& outcome);
  absl::Status UpdateServer(internal::CohortResult result, int64_t cohort,
                            const InvokeOptions& invoke, Outcome& outcome);
  absl::Status Save();
  InvokeOptions InvokeFor(int64_t round, const CancelToken& cancel) const;

  // Fixed once the trainer has started.
  Model model_;
  const TrainerOptions options_;
  const Context context_;
  const std::optional<SiteClients> sites_;
  internal::ClientBatches clients_;
  internal::Layout layout_;
  std::vector<double> learning_rates_;
  std::optional<internal::CompiledRound> round_;
  std::optional<internal::Evaluator> evaluator_;
  std::optional<CheckpointFolder> checkpoints_;
  std::vector<bool> attackers_;
  std::shared_ptr<const void> resident_;

  // As of the last whole round.
  Value server_;
  std::optional<internal::ClientStates> states_;
  std::optional<internal::Arrivals> arrivals_;
  std::unique_ptr<PrivateRun> privacy_;
  std::vector<RoundSummary> history_;
  Value attachment_;
};

}  // namespace muster
