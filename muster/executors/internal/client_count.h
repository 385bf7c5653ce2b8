#pragma once

#include <cstdint>
#include <mutex>
#include <string_view>

#include "muster/executors/internal/cell.h"

namespace muster::internal {

// ( -> int64): how many clients a federating or composing executor has.
inline constexpr std::string_view kCountClientsUri = "muster_count_clients";

// An executor's number of clients, as a cell that holds an int64. Safe on any thread.
class ClientCount {
 public:
  explicit ClientCount(int64_t given);

  // `ask` gives the sum of a composing executor's children. It runs only when someone waits for the
  // number, so a middle layer, which is told of its ranges, never needs it. After a failure it runs
  // again.
  explicit ClientCount(Cell::Work ask);

  // The number to tell a parent, which may be 0.
  CellPointer ForParent();

  // The number to compute with. It fails if nobody was given any clients, since a sum over none
  // would look like a result.
  CellPointer ForOwnUse();

 private:
  const Cell::Work ask_;
  std::mutex mutex_;
  CellPointer count_;
};

}  // namespace muster::internal
