#include "muster/executors/passes/pass_executor.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/federated_intrinsics.h"

namespace muster::internal {
namespace {

using Kind = Placed::Kind;

CellPointer Wrap(CellPointer member, Value (*place)(Value)) {
  return Cell::Derived({std::move(member)}, [place](std::vector<Value> inputs, const CancelToken&) {
    return Pending<Value>(place(std::move(inputs[0])));
  });
}

absl::Status CheckMembers(const Value& value, const Value& count) {
  const auto num_clients = count.tensor().scalar<int64_t>();
  if (std::ssize(value.members()) == num_clients) return absl::OkStatus();
  return InvalidArgument("a value has members for ", value.members().size(),
                         " clients, but the executor has ", num_clients);
}

class PassExecutor final : public Executor {
 public:
  PassExecutor(std::shared_ptr<Executor> server, std::shared_ptr<PassRunner> runner,
               FederatingOptions options, std::unique_ptr<ClientCount> clients)
      : server_(std::move(server)),
        at_server_(std::make_shared<const CallStrategy>(
            [server = server_](Value function, std::optional<Value> argument, const RandomKey& key,
                               const CancelToken& cancel) {
              return CallThrough(*server, std::move(function), std::move(argument), key, cancel);
            })),
        planner_(std::move(options), std::move(clients), std::move(runner)) {}

  Handle CreateValue(Value value) override {
    absl::Status fits = Extent::Of(value).Check();
    return Make(fits.ok() ? Embed(std::move(value)) : MakeFailure(std::move(fits)));
  }

  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    const PlacedPointer callee = Open(function);
    const PlacedPointer given = argument ? Open(*argument) : nullptr;
    const RandomKey key = WithStepForCohort(KeyOf(options), planner_.context().options.num_clients);
    absl::StatusOr<PlacedPointer> result = DescribeCall({planner_, at_server_, callee, given, key});
    return Make(result.ok() ? *std::move(result) : MakeFailure(result.status()));
  }

  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    std::vector<PlacedPointer> placed;
    for (const Handle& element : elements) placed.push_back(Open(element));
    return Make(MakeTuple(std::move(placed), std::move(names)));
  }

  Handle CreateSelection(Handle source, Selector selector) override {
    const PlacedPointer tuple = Open(source);
    if (tuple->kind == Kind::kFailure) return Make(tuple);
    if (tuple->kind == Kind::kUnplaced) {
      return Make(MakeUnplaced(SelectionCell(tuple->cell, std::move(selector)), tuple->demand));
    }
    if (tuple->kind != Kind::kTuple) {
      return Make(MakeFailure(InvalidArgument("cannot select from ", tuple->Describe())));
    }
    const absl::StatusOr<size_t> index =
        ResolveSelector(selector, tuple->elements.size(), tuple->names);
    return Make(index.ok() ? tuple->elements[*index] : MakeFailure(index.status()));
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    CellPointer whole;
    {
      // Letting go of the handle first spares the pass from keeping members for it.
      const PlacedPointer placed = Open(std::exchange(value, {}));
      Gather(*placed);
      planner_.Plan(placed->whole_demand);
      whole = placed->whole;
    }
    return Cell::Await(std::move(whole), cancel);
  }

  void Close() override {
    server_->Close();
    planner_.context().runner->Close();
  }

 private:
  struct State final : Handle::State {
    std::shared_ptr<const void> owner;
    PlacedPointer value;
  };

  Handle Make(PlacedPointer value) const {
    auto state = std::make_shared<State>();
    state->owner = at_server_;
    state->value = std::move(value);
    return Handle(std::move(state));
  }

  PlacedPointer Open(const Handle& handle) const {
    const std::shared_ptr<State> state = handle.As<State>();
    return state && state->owner == at_server_ ? state->value : MakeFailure(ForeignHandle());
  }

  CellPointer Resolved(Value value) const {
    const bool needs_resolving = NeedsResolving(value);
    CellPointer cell = Cell::Finished(std::move(value));
    if (!needs_resolving) return cell;
    return CallCell(at_server_, Cell::Finished(IntrinsicValue(kResolveUri)), std::move(cell), {});
  }

  PlacedPointer Embed(Value value) const {
    if (value.is_tuple()) {
      std::vector<PlacedPointer> elements;
      for (const Value& element : value.elements()) elements.push_back(Embed(element));
      return MakeTuple(std::move(elements), value.names());
    }
    if (!value.is_federated()) return MakeUnplaced(Resolved(std::move(value)));
    if (value.placement() == Placement::kServer) return MakeAtServer(Resolved(value.member()));
    if (value.all_equal()) {
      return MakeAtClients(ClientStep::Kind::kSame, {},
                           {MakeUnplaced(Cell::Finished(value.member()))});
    }
    CellPointer count = planner_.context().clients->ForOwnUse();
    CellPointer members;
    if (const absl::StatusOr<Value>* const known = count->result()) {
      if (absl::Status fits = CheckMembers(value, **known); !fits.ok())
        return MakeFailure(std::move(fits));
      members = Cell::Finished(std::move(value));
    } else {
      members = Cell::Derived({std::move(count), Cell::Finished(std::move(value))},
                              [](std::vector<Value> inputs, const CancelToken&) -> Pending<Value> {
                                MUSTER_RETURN_IF_ERROR(CheckMembers(inputs[1], inputs[0]));
                                return std::move(inputs[1]);
                              });
    }
    return MakeAtClients(ClientStep::Kind::kGiven, {}, {MakeUnplaced(std::move(members))});
  }

  // Sets the cell of the whole value, with its placements, and adds the sinks that it needs.
  void Gather(Placed& value) {
    std::call_once(value.gathered, [&] {
      value.whole = value.kind == Kind::kServer ? Wrap(value.cell, Value::AtServer) : value.cell;
      value.whole_demand = value.demand;
      if (value.kind == Kind::kClients) GatherMembers(value);
      if (value.kind != Kind::kTuple || value.cell) return;
      std::vector<CellPointer> cells;
      std::vector<DemandPointer> demands;
      for (const PlacedPointer& element : value.elements) {
        Gather(*element);
        cells.push_back(element->whole);
        demands.push_back(element->whole_demand);
      }
      value.whole = TupleCell(std::move(cells), value.names);
      value.whole_demand = JoinDemands(std::move(demands));
    });
  }

  void GatherMembers(Placed& value) {
    if (CellPointer member = planner_.SameMember(*value.recipe)) {
      value.whole = Wrap(std::move(member), Value::AtAllClients);
      return;
    }
    PendingSink sink{.recipe = value.recipe, .key = value.recipe->key};
    value.whole = sink.result;
    value.whole_demand = planner_.AddSink(std::move(sink), value.demand);
  }

  const std::shared_ptr<Executor> server_;
  const std::shared_ptr<const CallStrategy> at_server_;
  Planner planner_;
};

}  // namespace

std::shared_ptr<Executor> MakePassExecutor(std::shared_ptr<Executor> server,
                                           std::shared_ptr<PassRunner> runner,
                                           FederatingOptions options, Cell::Work count_clients) {
  options.num_clients = std::max<int64_t>(options.num_clients, 0);
  auto clients = count_clients ? std::make_unique<ClientCount>(std::move(count_clients))
                               : std::make_unique<ClientCount>(options.num_clients);
  return std::make_shared<PassExecutor>(std::move(server), std::move(runner), std::move(options),
                                        std::move(clients));
}

}  // namespace muster::internal
