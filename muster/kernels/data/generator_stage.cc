// A dataset whose elements come from functions: one starts a pass, one continues it, one ends it.
#include "muster/kernels/data/generator_stage.h"

#include <mutex>

#include "muster/base/support/log.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/support/handles.h"

namespace muster::internal {
namespace {

struct Finalization {
  StageFunction function;
  std::vector<Tensor> state;
};

// A pass may be dropped on any thread, so this has a lock of its own.
class OwedFinalizations final : public Object {
 public:
  static constexpr std::string_view kName = "owed finalizations";

  void Add(Finalization owed) {
    const std::lock_guard lock(mutex_);
    owed_.push_back(std::move(owed));
  }

  std::vector<Finalization> Take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(owed_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Finalization> owed_;
};

struct GeneratorFunctions {
  StageFunction init;
  StageFunction next;
  StageFunction finalize;
};

class GeneratorPass final : public Iterator {
 public:
  explicit GeneratorPass(GeneratorFunctions functions) : functions_(std::move(functions)) {}

  ~GeneratorPass() override {
    const std::shared_ptr<OwedFinalizations> owed = owed_.lock();
    if (owed && state_) owed->Add({std::move(functions_.finalize), *std::move(state_)});
  }

  absl::StatusOr<bool> Next(RunContext& run, Element& element) override {
    if (ended_) return false;
    if (!state_) MUSTER_RETURN_IF_ERROR(Start(run));
    element = *state_;
    const absl::Status status = functions_.next.Call(run, element);
    if (status.ok()) return true;
    if (!absl::IsOutOfRange(status)) return status;
    ended_ = true;
    std::vector<Tensor> state = *std::exchange(state_, std::nullopt);
    MUSTER_RETURN_IF_ERROR(functions_.finalize.Call(run, state));
    return false;
  }

 private:
  absl::Status Start(RunContext& run) {
    MUSTER_ASSIGN_OR_RETURN(owed_,
                            SessionResources(run).FindOrCreate<OwedFinalizations>(
                                OwedFinalizations::kName, std::make_shared<OwedFinalizations>));
    std::vector<Tensor> state;
    MUSTER_RETURN_IF_ERROR(functions_.init.Call(run, state));
    state_ = std::move(state);
    return absl::OkStatus();
  }

  GeneratorFunctions functions_;
  std::optional<std::vector<Tensor>> state_;  // From the start to the end.
  bool ended_ = false;
  std::weak_ptr<OwedFinalizations> owed_;
};

absl::StatusOr<StageMaker> LoadGenerator(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto init,
                          UnboundFunction::Load(node, "init_func", "Tinit_func_args", 0));
  MUSTER_ASSIGN_OR_RETURN(
      const auto next,
      UnboundFunction::Load(node, "next_func", "Tnext_func_args", init.end_input()));
  MUSTER_ASSIGN_OR_RETURN(
      const auto finalize,
      UnboundFunction::Load(node, "finalize_func", "Tfinalize_func_args", next.end_input()));
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    const GeneratorFunctions functions{init.Bind(context), next.Bind(context),
                                       finalize.Bind(context)};
    return Behavior{[functions] { return std::make_unique<GeneratorPass>(functions); }};
  };
}

}  // namespace

void FinishDroppedGenerators(RunContext& run) {
  const auto owed = SessionResources(run).Find<OwedFinalizations>(OwedFinalizations::kName);
  if (owed == nullptr || run.cancel.cancelled()) return;
  for (Finalization& finalization : owed->Take()) {
    const absl::Status status = finalization.function.Call(run, finalization.state);
    if (!status.ok()) LogWarning("a generator dataset could not be finalized: ", status);
  }
}

void AddGeneratorStage(OpTable& ops) {
  AddStage(ops, "GeneratorDataset",
           "init_func_other_args*Tinit_func_args, next_func_other_args*Tnext_func_args, "
           "finalize_func_other_args*Tfinalize_func_args",
           LoadGenerator);
}

}  // namespace muster::internal
