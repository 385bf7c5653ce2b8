// What an op's implementation sees: its node when a graph is loaded, and its tensors when it runs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/base/random_key.h"
#include "muster/base/status.h"
#include "muster/values/graph.h"
#include "muster/values/tensor.h"

namespace muster {
namespace internal {
class Compiler;
struct KernelAccess;
struct RunContext;

// Where an instruction finds an input.
struct Operand {
  const Tensor* constant = nullptr;  // If null, the input is in `slot`.
  int32_t slot = -1;
  bool last_use = false;
};
}  // namespace internal

// One run of one node. It lives for the call of the kernel, on the kernel's thread.
class KernelContext {
 public:
  // The number of inputs has been checked against the op's signature. Nothing else about them has.
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  const Tensor& input(int index) const {
    const internal::Operand& operand = inputs_[index];
    return operand.constant != nullptr ? *operand.constant : slots_[operand.slot];
  }

  // The input, moved out if nothing later reads it, so that it may be unique() and become the
  // output. Afterwards, input(index) and references from it are not to be used.
  Tensor TakeInput(int index) {
    const internal::Operand& operand = inputs_[index];
    return operand.last_use ? std::move(slots_[operand.slot]) : Tensor(input(index));
  }

  // A kernel must set each output that is wanted, and may set the others.
  int num_outputs() const { return static_cast<int>(outputs_.size()); }
  bool wants_output(int index) const { return outputs_[index] >= 0; }
  void SetOutput(int index, Tensor tensor) {
    if (wants_output(index)) slots_[outputs_[index]] = std::move(tensor);
  }

  // Not OK once the call has been cancelled. A kernel that can run long checks it now and then.
  absl::Status CheckCancelled() const;

  // A key for random numbers (see muster/kernels/random_generator.h) that no other draw is given.
  // It follows from the call's key, the node's name and how often the node has asked before, so a
  // seeded run repeats. Fails with FAILED_PRECONDITION if the op was added as pure.
  absl::StatusOr<RandomKey> NextRandomKey();

  // Calls `tile` once for each number from 0 to count - 1, on this thread and on idle threads of
  // the engine, and returns when all are done. Tiles may read inputs and fill separate parts of a
  // tensor, but of this object they may call only the const methods. To get the same bits on any
  // number of threads, let shapes alone decide what each tile does.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> tile) const;

 private:
  friend struct internal::KernelAccess;

  KernelContext(Tensor* slots, std::span<const internal::Operand> inputs,
                std::span<const int32_t> outputs, internal::RunContext& run, bool pure)
      : slots_(slots), inputs_(inputs), outputs_(outputs), run_(run), pure_(pure) {}

  Tensor* slots_;
  std::span<const internal::Operand> inputs_;
  std::span<const int32_t> outputs_;
  internal::RunContext& run_;
  bool pure_;
};

// Runs a node. Many threads call one kernel at once, so it keeps no state between calls, and it
// must not block. The engine adds the op and the node's name to an error, and turns an exception
// into one.
using Kernel = std::function<absl::Status(KernelContext&)>;

// A node that is being loaded. It lives for the call of the op's factory.
//
// Reading an attribute that is of another type, or is missing and has no default, gives an empty
// value and records the error, which refuses the graph. So a factory reads on without checking.
// T is one of Attr::Variant's types, or int, or a std::vector of one of those.
class NodeInfo {
 public:
  const std::string& name() const { return name_; }
  const std::string& op() const { return op_; }
  const Attrs& attrs() const { return attrs_; }
  int num_inputs() const { return num_inputs_; }
  int num_outputs() const { return num_outputs_; }

  bool Has(std::string_view attr) const { return attrs_.contains(attr); }
  template <typename T>
  T Get(std::string_view attr);
  template <typename T>
  T Get(std::string_view attr, T fallback) {
    return Has(attr) ? Get<T>(attr) : std::move(fallback);
  }

  // The first error in reading an attribute.
  const absl::Status& status() const { return status_; }

 private:
  friend struct internal::KernelAccess;

  NodeInfo(const std::string& name, const std::string& op, const Attrs& attrs, int num_inputs,
           int num_outputs, internal::Compiler& compiler)
      : name_(name),
        op_(op),
        attrs_(attrs),
        num_inputs_(num_inputs),
        num_outputs_(num_outputs),
        compiler_(compiler) {}

  const std::string& name_;
  const std::string& op_;
  const Attrs& attrs_;
  int num_inputs_;
  int num_outputs_;
  internal::Compiler& compiler_;
  absl::Status status_;
};

// Makes the kernel of a node, once, when its graph is loaded.
using KernelFactory = std::function<absl::StatusOr<Kernel>(NodeInfo&)>;

}  // namespace muster
