#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "muster/executors/executor.h"
#include "muster/executors/internal/cell.h"

namespace muster::internal {

// How a call is made once its function and argument exist.
using CallStrategy = std::function<Pending<Value>(Value function, std::optional<Value> argument,
                                                  const RandomKey& key, const CancelToken& cancel)>;

CellPointer CallCell(std::shared_ptr<const CallStrategy> strategy, CellPointer function,
                     CellPointer argument /* may be null */, const RandomKey& key);

// An executor whose handles are cells. The eager and concurrent executors differ only in strategy.
class CellExecutor : public Executor {
 public:
  explicit CellExecutor(CallStrategy strategy);

  Handle CreateValue(Value value) override;
  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override;
  Handle CreateTuple(std::vector<Handle> elements, Names names) override;
  Handle CreateSelection(Handle source, Selector selector) override;
  Pending<Value> Compute(Handle value, const CancelToken& cancel) override;

 private:
  struct State;
  std::shared_ptr<State> Make(CellPointer cell) const;
  std::shared_ptr<State> Open(Handle handle) const;

  const std::shared_ptr<const CallStrategy> strategy_;
};

}  // namespace muster::internal
