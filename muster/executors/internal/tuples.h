// What every executor needs for CreateTuple and CreateSelection.
#pragma once

#include <cstdint>

#include "muster/executors/executor.h"
#include "muster/executors/internal/cell.h"

namespace muster::internal {

// How deep and how large a tree of handles or values is. Sharing lets a few calls make a huge one.
struct Extent {
  // It stops counting once past the limit. A federated value is one element.
  static Extent Of(const Value& value);
  void Include(const Extent& part) {
    depth = std::max(depth, part.depth + 1);
    elements += part.elements;
  }
  absl::Status Check() const;

  int depth = 1;
  int64_t elements = 1;
};

// INVALID_ARGUMENT if there are more names than a tuple of `count` elements can have.
absl::Status CheckNames(size_t count, const Names& names);

// The tuple, unless CheckNames or its Extent refuses it.
absl::StatusOr<Value> CheckedTuple(std::vector<Value> elements, const Names& names);

// The index that a selector picks in a tuple of `count` elements, or INVALID_ARGUMENT.
absl::StatusOr<size_t> ResolveSelector(const Selector& selector, size_t count, const Names& names);

absl::StatusOr<Value> Select(const Value& source, const Selector& selector);

CellPointer TupleCell(std::vector<CellPointer> elements, Names names);
CellPointer SelectionCell(CellPointer source, Selector selector);

}  // namespace muster::internal
