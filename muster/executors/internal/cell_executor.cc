#include "muster/executors/internal/cell_executor.h"

#include <utility>

#include "muster/executors/call_origin.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/tuples.h"

namespace muster::internal {

struct CellExecutor::State final : Handle::State {
  std::shared_ptr<const CallStrategy> owner;
  CellPointer cell;

  // From CreateTuple. Selecting one element then needs none of the others.
  std::vector<std::shared_ptr<State>> elements;
  Names names;
  Extent extent;
};

CellPointer CallCell(std::shared_ptr<const CallStrategy> strategy, CellPointer function,
                     CellPointer argument, const RandomKey& key) {
  std::vector<CellPointer> inputs = {std::move(function)};
  if (argument) inputs.push_back(std::move(argument));
  return Cell::Derived(std::move(inputs),
                       [strategy = std::move(strategy), key, origin = CurrentCallOrigin()](
                           std::vector<Value> values, const CancelToken& cancel) {
                         const ScopedCallOrigin scope(origin);
                         std::optional<Value> argument;
                         if (values.size() > 1) argument = std::move(values[1]);
                         return (*strategy)(std::move(values[0]), std::move(argument), key, cancel);
                       });
}

CellExecutor::CellExecutor(CallStrategy strategy)
    : strategy_(std::make_shared<const CallStrategy>(std::move(strategy))) {}

std::shared_ptr<CellExecutor::State> CellExecutor::Make(CellPointer cell) const {
  auto state = std::make_shared<State>();
  state->owner = strategy_;
  state->cell = std::move(cell);
  return state;
}

std::shared_ptr<CellExecutor::State> CellExecutor::Open(Handle handle) const {
  std::shared_ptr<State> state = std::move(handle).As<State>();
  return state && state->owner == strategy_ ? state : Make(Cell::Finished(ForeignHandle()));
}

Handle CellExecutor::CreateValue(Value value) {
  if (const absl::Status fits = Extent::Of(value).Check(); !fits.ok()) {
    return Handle(Make(Cell::Finished(fits)));
  }
  const bool needs_resolving = NeedsResolving(value);
  CellPointer cell = Cell::Finished(std::move(value));
  if (!needs_resolving) return Handle(Make(std::move(cell)));
  return Handle(
      Make(CallCell(strategy_, Cell::Finished(IntrinsicValue(kResolveUri)), std::move(cell), {})));
}

Handle CellExecutor::CreateCall(Handle function, std::optional<Handle> argument,
                                const CallOptions& options) {
  return Handle(
      Make(CallCell(strategy_, Open(std::move(function))->cell,
                    argument ? Open(*std::move(argument))->cell : nullptr, KeyOf(options))));
}

Handle CellExecutor::CreateTuple(std::vector<Handle> elements, Names names) {
  const std::shared_ptr<State> tuple = Make(nullptr);
  std::vector<CellPointer> cells;
  for (Handle& element : elements) {
    const State& state = *tuple->elements.emplace_back(Open(std::move(element)));
    tuple->extent.Include(state.extent);
    cells.push_back(state.cell);
  }
  if (const absl::Status fits = tuple->extent.Check(); !fits.ok()) {
    return Handle(Make(Cell::Finished(fits)));
  }
  tuple->names = names;
  tuple->cell = TupleCell(std::move(cells), std::move(names));
  return Handle(tuple);
}

Handle CellExecutor::CreateSelection(Handle source, Selector selector) {
  const std::shared_ptr<State> tuple = Open(std::move(source));
  if (tuple->elements.empty()) return Handle(Make(SelectionCell(tuple->cell, std::move(selector))));
  const absl::StatusOr<size_t> index =
      ResolveSelector(selector, tuple->elements.size(), tuple->names);
  return Handle(index.ok() ? tuple->elements[*index] : Make(Cell::Finished(index.status())));
}

Pending<Value> CellExecutor::Compute(Handle value, const CancelToken& cancel) {
  return Cell::Await(Open(std::move(value))->cell, cancel);
}

}  // namespace muster::internal
