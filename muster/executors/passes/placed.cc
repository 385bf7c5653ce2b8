#include "muster/executors/passes/placed.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

PlacedPointer Make(Placed::Kind kind, CellPointer cell, DemandPointer demand) {
  auto value = std::make_shared<Placed>();
  value->kind = kind;
  value->cell = std::move(cell);
  value->demand = std::move(demand);
  return value;
}

bool IsUnplaced(const PlacedPointer& value) {
  return value->kind == Placed::Kind::kUnplaced ||
         (value->kind == Placed::Kind::kTuple && value->cell);
}

std::string_view DescribeKind(Placed::Kind kind) {
  return kind == Placed::Kind::kServer    ? "a value at the server"
         : kind == Placed::Kind::kClients ? "a value at the clients"
         : kind == Placed::Kind::kTuple   ? "a tuple"
                                          : "an unplaced value";
}

}  // namespace

std::string_view Placed::Describe() const { return DescribeKind(kind); }

const Value* Placed::known() const {
  const absl::StatusOr<Value>* const result = kind == Kind::kUnplaced ? cell->result() : nullptr;
  return result != nullptr && result->ok() ? &**result : nullptr;
}

PlacedPointer MakeFailure(absl::Status status) {
  PlacedPointer value = Make(Placed::Kind::kFailure, Cell::Finished(status), nullptr);
  value->failure = std::move(status);
  return value;
}

PlacedPointer MakeUnplaced(CellPointer cell, DemandPointer demand) {
  return Make(Placed::Kind::kUnplaced, std::move(cell), std::move(demand));
}

PlacedPointer MakeAtServer(CellPointer cell, DemandPointer demand) {
  return Make(Placed::Kind::kServer, std::move(cell), std::move(demand));
}

PlacedPointer MakeTuple(std::vector<PlacedPointer> elements, Names names) {
  PlacedPointer tuple = Make(Placed::Kind::kTuple, nullptr, nullptr);
  for (const PlacedPointer& element : elements) tuple->extent.Include(element->extent);
  if (absl::Status fits = tuple->extent.Check(); !fits.ok()) return MakeFailure(std::move(fits));
  if (std::ranges::all_of(elements, IsUnplaced)) {
    std::vector<CellPointer> cells;
    std::vector<DemandPointer> demands;
    for (const PlacedPointer& element : elements) {
      cells.push_back(element->cell);
      demands.push_back(element->demand);
    }
    tuple->cell = TupleCell(std::move(cells), names);
    tuple->demand = JoinDemands(std::move(demands));
  }
  tuple->elements = std::move(elements);
  tuple->names = std::move(names);
  return tuple;
}

PlacedPointer MakeAtClients(ClientStep::Kind kind, const std::vector<PlacedPointer>& inputs,
                            const std::vector<PlacedPointer>& operands, const RandomKey& key) {
  auto recipe = std::make_shared<Recipe>();
  recipe->kind = kind;
  recipe->key = key;
  recipe->unreported_broadcast = kind == ClientStep::Kind::kSame;
  std::vector<DemandPointer> demands;
  for (const PlacedPointer& input : inputs) {
    recipe->inputs.push_back(input->recipe);
    demands.push_back(input->demand);
  }
  for (const PlacedPointer& operand : operands) {
    recipe->operands.push_back(operand->cell);
    demands.push_back(operand->demand);
  }
  PlacedPointer value = Make(Placed::Kind::kClients, nullptr, JoinDemands(std::move(demands)));
  value->recipe = std::move(recipe);
  return value;
}

absl::StatusOr<PlacedPointer> ExpectUnplaced(const PlacedPointer& value, std::string_view what) {
  if (value->kind != Placed::Kind::kTuple) return ExpectKind(value, Placed::Kind::kUnplaced, what);
  if (value->cell) return MakeUnplaced(value->cell, value->demand);
  return ExpectUnplaced(*std::ranges::find_if_not(value->elements, IsUnplaced), what);
}

absl::StatusOr<PlacedPointer> ExpectKind(const PlacedPointer& value, Placed::Kind kind,
                                         std::string_view what) {
  if (value->kind == kind) return value;
  if (value->kind == Placed::Kind::kFailure) return value->failure;
  return InvalidArgument(what, " takes ", DescribeKind(kind), ", but got ", value->Describe());
}

}  // namespace muster::internal
