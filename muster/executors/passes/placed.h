#pragma once

#include <memory>
#include <vector>

#include "muster/executors/internal/tuples.h"
#include "muster/executors/passes/recipe.h"

namespace muster::internal {

struct Placed;
using PlacedPointer = std::shared_ptr<Placed>;

// A value in a federating executor, which knows where it is long before what it is.
struct Placed {
  enum class Kind : uint8_t { kFailure, kUnplaced, kServer, kClients, kTuple };

  // "a value at the server", and so on.
  std::string_view Describe() const;

  // The value, if it is unplaced and already exists; otherwise null.
  const Value* known() const;

  Kind kind = Kind::kFailure;

  absl::Status failure;
  CellPointer cell;  // The value, or the server's member. A tuple has one if all of it is unplaced.
  RecipePointer recipe;  // At the clients.
  std::vector<PlacedPointer> elements;
  Names names;
  Extent extent;
  DemandPointer demand;

  // What Compute waits for, once it has been called.
  std::once_flag gathered;
  CellPointer whole;
  DemandPointer whole_demand;
};

PlacedPointer MakeFailure(absl::Status status);
PlacedPointer MakeUnplaced(CellPointer cell, DemandPointer demand = nullptr);
PlacedPointer MakeAtServer(CellPointer cell, DemandPointer demand = nullptr);
PlacedPointer MakeTuple(std::vector<PlacedPointer> elements, Names names);

// A recipe over other values. Each of `inputs` is at the clients, and each of `operands` has a
// cell.
PlacedPointer MakeAtClients(ClientStep::Kind kind, const std::vector<PlacedPointer>& inputs,
                            const std::vector<PlacedPointer>& operands, const RandomKey& key = {});

// The value as one unplaced cell; a tuple of unplaced values is joined into one. Both fail with the
// value's own failure, or with INVALID_ARGUMENT naming `what`.
absl::StatusOr<PlacedPointer> ExpectUnplaced(const PlacedPointer& value, std::string_view what);
absl::StatusOr<PlacedPointer> ExpectKind(const PlacedPointer& value, Placed::Kind kind,
                                         std::string_view what);

}  // namespace muster::internal
