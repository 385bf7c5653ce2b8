#pragma once

#include <memory>
#include <optional>
#include <string>

#include "muster/engine/internal/leaf_selection.h"
#include "muster/engine/support/engine.h"

namespace muster::internal {

// The plans of a leaf computation, and how values go in and out of them. Immutable.
class LeafPlan {
 public:
  static absl::StatusOr<std::shared_ptr<const LeafPlan>> Compile(Engine& engine,
                                                                 const Computation& leaf);

  absl::StatusOr<Value> Call(RunContext& run, std::optional<Value> argument) const;

  // A copy that runs the same plans, and whose results share no count of owners with this one's.
  std::shared_ptr<const LeafPlan> CopyForThread() const;

  size_t MemorySize() const { return memory_size_; }

 private:
  absl::Status CompileWithInitializer(Compiler& compiler, const GraphCut& cut,
                                      const std::string& target);

  std::optional<Binding> parameter_;
  Binding result_;
  std::optional<Type> type_;
  std::optional<LeafSelection> selection_;
  std::shared_ptr<const Plan> initializer_;  // May be null.
  // The same without its dead stores, for a call whose variables no other call can see.
  std::shared_ptr<const Plan> private_initializer_;
  std::shared_ptr<const Plan> main_;  // Null if there is nothing to run.
  size_t memory_size_ = 0;
};

}  // namespace muster::internal
