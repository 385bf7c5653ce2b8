#include "muster/executors/passes/planned_pass.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/observer.h"
#include "muster/executors/passes/post_order.h"

namespace muster::internal {
namespace {

// From this generation on, members are taken to be state that the clients carry from round to
// round. If they were not kept, each round would have to run all the earlier ones again.
constexpr int64_t kFirstGenerationOfState = 4;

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

// The recipes are in post-order.
void SetGenerations(const std::vector<RecipePointer>& recipes) {
  absl::flat_hash_set<const Recipe*> in_first_pass;
  for (const RecipePointer& recipe : recipes) {
    if (recipe->generation) continue;
    in_first_pass.insert(recipe.get());
    int64_t generation = recipe->is_work() ? 1 : 0;
    for (const RecipePointer& input : recipe->inputs) {
      const bool ran_before = *input->generation > 0 && !in_first_pass.contains(input.get());
      generation = std::max(generation, *input->generation + (ran_before ? 1 : 0));
    }
    recipe->generation = generation;
  }
}

// Turns the recipes that some sinks need into the steps of a pass, once their operands exist.
class PassBuilder {
 public:
  PassBuilder(const PassContext& context, int64_t num_clients,
              const std::vector<PendingSink>& sinks)
      : sinks_(sinks), recipes_(RecipesOf(sinks)), on_pool_(context.runner->is_pool()) {
    out_.pass.range = {.total = num_clients, .count = num_clients};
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
      out_.pass.sinks.push_back({pending.kind, 0, *std::move(operands), ForCohort(pending.key)});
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
    bool uses_workers_data = false;
    bool kept = false;
    int step = -1;
  };

  State& state(const RecipePointer& recipe) { return states_[recipe.get()]; }

  // The number of clients may not have been known when the key was chosen.
  RandomKey ForCohort(const RandomKey& key) const {
    return WithStepForCohort(key, out_.pass.range.total);
  }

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
    here.costs_work = recipe->is_work();
    ClientStep& step = out_.pass.steps.emplace_back(ClientStep{
        recipe->kind, {}, *ValuesOf(recipe->operands), recipe->names, ForCohort(recipe->key)});
    here.unrepeatable = MayReadRealClock(*recipe);
    here.uses_workers_data =
        on_pool_ && step.kind == ClientStep::Kind::kGiven && RefersToData(step.operands[0]);
    for (const RecipePointer& input : recipe->inputs) {
      here.uses_workers_data |= state(input).uses_workers_data;
      here.unrepeatable |= state(input).unrepeatable;
      step.inputs.push_back(state(input).step);
      here.costs_work |= state(input).costs_work;
    }
    if (recipe->unreported_broadcast) out_.broadcasts.push_back(step.operands[0]);
    recipe->unreported_broadcast = false;

    // An owner outside this pass is a handle, or a recipe or sink that will run later. It may need
    // the members again.
    step.cache_id = recipe->cache_id;
    if (here.costs_work && recipe.use_count() > here.references) KeepParts(recipe);
  }

  // A zip may hold the workers' data itself, so the work that it joins is kept in its place.
  void KeepParts(const RecipePointer& whole) {
    for (std::vector<RecipePointer> left = {whole}; !left.empty();) {
      const RecipePointer recipe = std::move(left.back());
      left.pop_back();
      State& here = state(recipe);
      if (!here.costs_work || std::exchange(here.kept, true)) continue;
      if (here.uses_workers_data && recipe->kind == ClientStep::Kind::kZip) {
        left.insert(left.end(), recipe->inputs.begin(), recipe->inputs.end());
      } else {
        Keep(recipe, here);
      }
      here.unrepeatable = false;
    }
  }

  void Keep(const RecipePointer& recipe, const State& here) {
    const bool is_state = *recipe->generation >= kFirstGenerationOfState;
    // What is made of the workers' data may be all of that data, so it stays with them for as long
    // as making it again has a bounded cost.
    if (here.uses_workers_data && !is_state && !here.unrepeatable) {
      const RandomKey fresh = RandomKey::Fresh();
      if (recipe->cache_id == Digest()) recipe->cache_id = {fresh.high, fresh.low};
      out_.pass.steps[here.step].cache_id = recipe->cache_id;
      return;
    }
    if (is_state) {
      out_.pass.kept_bytes = std::max<size_t>(out_.pass.kept_bytes, MemoryLimitBytes() / 4);
    }
    out_.kept.emplace_back(recipe, static_cast<int>(out_.pass.sinks.size()));
    // A kKeep sink gives up when it holds too much, which is only right if the work can be redone.
    out_.pass.sinks.push_back(
        {.kind = here.unrepeatable ? Sink::Kind::kCollect : Sink::Kind::kKeep, .step = here.step});
  }

  const std::vector<PendingSink>& sinks_;
  const std::vector<RecipePointer> recipes_;
  const bool on_pool_;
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

Pending<Value> RunPass(const std::shared_ptr<PassContext>& context, int64_t num_clients,
                       const std::vector<PendingSink>& sinks,
                       const std::shared_ptr<Outcome>& outcome, const CancelToken& cancel) {
  std::unique_lock lock(context->mutex);
  Prepared prepared = PassBuilder(*context, num_clients, sinks).Prepare();
  lock.unlock();

  for (const Value& value : std::exchange(prepared.broadcasts, {})) {
    if (context->options.observer) context->options.observer->OnBroadcast(value, num_clients);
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
  const CellPointer count = context->clients->ForOwnUse();
  std::vector<CellPointer> inputs = {count};
  std::vector<CellPointer> results;
  const std::vector<RecipePointer> recipes = RecipesOf(sinks);
  SetGenerations(recipes);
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
      [context, count, outcome, sinks = std::move(sinks)](
          const std::vector<Value>&, const CancelToken& cancel) -> Pending<Value> {
        MUSTER_ASSIGN_OR_RETURN(const Value num_clients, *count->result());
        return RunPass(context, num_clients.tensor().scalar<int64_t>(), sinks, outcome, cancel);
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
