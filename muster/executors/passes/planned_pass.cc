#include "muster/executors/passes/planned_pass.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/base/status.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/observer.h"
#include "muster/executors/passes/post_order.h"

namespace muster::internal {
namespace {

// What a finished pass leaves for the cells of its sinks. It is set once, before they read it.
struct Outcome {
  std::once_flag set;
  std::vector<absl::StatusOr<Value>> values;
};

// A pass, and how it maps back to what was planned.
struct Prepared {
  Pass pass;
  std::vector<absl::StatusOr<int>> sink_of;  // For each pending sink; or the error of an operand.
  std::vector<std::pair<std::weak_ptr<Recipe>, int>> kept;
  std::vector<Value> broadcasts;
};

std::vector<RecipePointer> RecipesOf(const std::vector<PendingSink>& sinks) {
  std::vector<RecipePointer> roots;
  for (const PendingSink& sink : sinks) roots.push_back(sink.recipe);
  return PostOrder(roots, &Recipe::inputs);
}

absl::StatusOr<std::vector<Value>> ValuesOf(const std::vector<CellPointer>& cells) {
  std::vector<Value> values;
  for (const CellPointer& cell : cells) {
    MUSTER_ASSIGN_OR_RETURN(values.emplace_back(), *cell->result());
  }
  return values;
}

// Whether the recipe's own work may read the real clock, and so give other members each time that
// it runs. A function that does not exist yet may.
bool MayReadRealClock(const Recipe& recipe) {
  if (recipe.key.has_simulated_clock()) return false;
  return std::ranges::any_of(recipe.operands, [&](const CellPointer& operand) {
    const absl::StatusOr<Value>* const value = operand->result();
    if (value == nullptr)
      return recipe.kind == ClientStep::Kind::kEval || recipe.kind == ClientStep::Kind::kMap;
    return value->ok() && TraitsOf(**value).reads_clock;
  });
}

// Turns the recipes that some sinks need into the steps of a pass, once their operands exist.
class PassBuilder {
 public:
  PassBuilder(const PassContext& context, const std::vector<PendingSink>& sinks)
      : sinks_(sinks), recipes_(RecipesOf(sinks)) {
    out_.pass.range = {.total = context.options.num_clients, .count = context.options.num_clients};
    out_.pass.kept_bytes = context.options.kept_member_bytes;
  }

  Prepared Prepare() && {
    FindFailures();
    for (const PendingSink& pending : sinks_) {
      absl::StatusOr<std::vector<Value>> operands = ValuesOf(pending.operands);
      absl::Status status = state(pending.recipe).failure;
      status.Update(operands.status());
      ++state(pending.recipe).references;
      if (!status.ok()) {
        out_.sink_of.emplace_back(status);
        continue;
      }
      state(pending.recipe).needed = true;
      out_.sink_of.emplace_back(static_cast<int>(out_.pass.sinks.size()));
      out_.pass.sinks.push_back({pending.kind, 0, *std::move(operands), pending.key});
    }
    AddSteps();
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (out_.sink_of[i].ok())
        out_.pass.sinks[*out_.sink_of[i]].step = state(sinks_[i].recipe).step;
    }
    return std::move(out_);
  }

 private:
  struct State {
    absl::Status failure;
    int64_t references = 1;  // From within this pass, with the one in `recipes_`.
    bool needed = false;
    bool costs_work = false;
    bool unrepeatable = false;  // Running it again, from what is kept, could give other members.
    int step = -1;
  };

  State& state(const RecipePointer& recipe) { return states_[recipe.get()]; }

  void FindFailures() {
    states_.reserve(recipes_.size());
    for (const RecipePointer& recipe : recipes_) {
      absl::Status failure;
      for (const CellPointer& operand : recipe->operands)
        failure.Update(operand->result()->status());
      for (const RecipePointer& input : recipe->inputs) {
        failure.Update(state(input).failure);
        ++state(input).references;
      }
      state(recipe).failure = failure;
    }
  }

  void AddSteps() {
    for (auto recipe = recipes_.rbegin(); recipe != recipes_.rend(); ++recipe) {
      for (const RecipePointer& input : (*recipe)->inputs)
        state(input).needed |= state(*recipe).needed;
    }
    for (const RecipePointer& recipe : recipes_) {
      if (state(recipe).needed) AddStep(recipe);
    }
  }

  void AddStep(const RecipePointer& recipe) {
    State& here = state(recipe);
    here.step = static_cast<int>(out_.pass.steps.size());
    here.costs_work = recipe->kind != ClientStep::Kind::kGiven &&
                      recipe->kind != ClientStep::Kind::kSame &&
                      recipe->kind != ClientStep::Kind::kZip;
    ClientStep& step = out_.pass.steps.emplace_back(
        ClientStep{recipe->kind, {}, *ValuesOf(recipe->operands), recipe->names, recipe->key});
    here.unrepeatable = MayReadRealClock(*recipe);
    for (const RecipePointer& input : recipe->inputs) {
      here.unrepeatable |= state(input).unrepeatable;
      step.inputs.push_back(state(input).step);
      here.costs_work |= state(input).costs_work;
    }
    if (recipe->unreported_broadcast) out_.broadcasts.push_back(step.operands[0]);
    recipe->unreported_broadcast = false;

    // An owner outside this pass is a handle, or a recipe or sink that will run later. It may need
    // the members again, so they are kept.
    if (here.costs_work && recipe.use_count() > here.references) {
      out_.kept.emplace_back(recipe, static_cast<int>(out_.pass.sinks.size()));
      // A kKeep sink gives up when it holds too much, which is only right if the work can be
      // redone.
      const bool must_keep = std::exchange(here.unrepeatable, false);
      out_.pass.sinks.push_back(
          {.kind = must_keep ? Sink::Kind::kCollect : Sink::Kind::kKeep, .step = here.step});
    }
  }

  const std::vector<PendingSink>& sinks_;
  const std::vector<RecipePointer> recipes_;
  absl::flat_hash_map<const Recipe*, State> states_;
  Prepared out_;
};

// Each recipe whose members were kept becomes a kGiven step. Its old inputs are swapped out, so
// that they are freed outside the lock.
void KeepMembers(PassContext& context, const Prepared& prepared, PassResult& result) {
  for (const auto& [weak, sink] : prepared.kept) {
    const RecipePointer recipe = weak.lock();
    if (!recipe || result.sinks[sink].failed()) continue;
    Recipe given;
    given.operands = {Cell::Finished(std::move(result.sinks[sink].value))};
    const std::lock_guard lock(context.mutex);
    recipe->kind = ClientStep::Kind::kGiven;
    recipe->inputs.swap(given.inputs);
    recipe->operands.swap(given.operands);
  }
}

Pending<Value> RunPass(const std::shared_ptr<PassContext>& context,
                       const std::vector<PendingSink>& sinks,
                       const std::shared_ptr<Outcome>& outcome, const CancelToken& cancel) {
  std::unique_lock lock(context->mutex);
  Prepared prepared = PassBuilder(*context, sinks).Prepare();
  lock.unlock();

  for (const Value& value : std::exchange(prepared.broadcasts, {})) {
    if (context->options.observer)
      context->options.observer->OnBroadcast(value, context->options.num_clients);
  }
  std::vector<bool> collects;
  for (Sink& sink : prepared.pass.sinks) {
    collects.push_back(sink.kind == Sink::Kind::kCollect);
    if (sink.kind != Sink::Kind::kOrdered) continue;
    const bool merge_is_sound = sink.operands.back() == Value(true);
    sink.operands.pop_back();
    if (merge_is_sound) sink.kind = Sink::Kind::kTree;
  }
  Pending<PassResult> running = collects.empty()
                                    ? Pending<PassResult>(PassResult())
                                    : context->runner->Run(std::move(prepared.pass), cancel);
  return std::move(running).Then(
      [context, outcome, collects, prepared = std::move(prepared)](PassResult result) {
        KeepMembers(*context, prepared, result);
        std::call_once(outcome->set, [&] {
          for (const absl::StatusOr<int>& sink : prepared.sink_of) {
            absl::StatusOr<Value>& value = outcome->values.emplace_back(
                sink.ok() ? std::move(result.sinks[*sink].value) : sink.status());
            if (value.ok() && collects[*sink])
              value = Value::AtClients(std::move(*value).TakeParts());
          }
        });
        return absl::StatusOr<Value>(Value());
      });
}

}  // namespace

void DefinePass(const std::shared_ptr<PassContext>& context, std::vector<PendingSink> sinks) {
  std::vector<CellPointer> inputs;
  std::vector<CellPointer> results;
  const std::vector<RecipePointer> recipes = RecipesOf(sinks);
  for (const RecipePointer& recipe : recipes) {
    inputs.insert(inputs.end(), recipe->operands.begin(), recipe->operands.end());
    // If the two passes ran side by side, each would read the clock for the same members.
    CellPointer earlier = recipe->last_pass.lock();
    if (earlier && MayReadRealClock(*recipe)) inputs.push_back(std::move(earlier));
  }
  for (PendingSink& sink : sinks) {
    inputs.insert(inputs.end(), sink.operands.begin(), sink.operands.end());
    results.push_back(std::move(sink.result));
  }

  const auto outcome = std::make_shared<Outcome>();
  const CellPointer pass = Cell::Derived(
      std::move(inputs),
      [context, outcome, sinks = std::move(sinks)](const std::vector<Value>&,
                                                   const CancelToken& cancel) {
        return RunPass(context, sinks, outcome, cancel);
      },
      Cell::OnFailedInput::kProceed);
  for (const RecipePointer& recipe : recipes) recipe->last_pass = pass;
  for (size_t i = 0; i < results.size(); ++i) {
    results[i]->Define({pass}, [outcome, i](const std::vector<Value>&, const CancelToken&) {
      return Pending<Value>(outcome->values[i]);
    });
  }
}

}  // namespace muster::internal
