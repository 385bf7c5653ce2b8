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

#include "muster/base/status.h"
#include "muster/values/graph.h"
#include "muster/values/tensor.h"

namespace muster {
namespace internal {
class Compiler;
class Plan;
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

  // Internal to Muster.
  internal::RunContext& run() const { return run_; }
  KernelContext(Tensor* slots, std::span<const internal::Operand> inputs,
                std::span<const int32_t> outputs, internal::RunContext& run)
      : slots_(slots), inputs_(inputs), outputs_(outputs), run_(run) {}

 private:
  Tensor* slots_;
  std::span<const internal::Operand> inputs_;
  std::span<const int32_t> outputs_;
  internal::RunContext& run_;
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

  // Internal to Muster. The graph whose library this node refers to, and the plan of a function in
  // it. CompileFunction reads the function's name from an attribute.
  const Graph& graph() const;
  absl::StatusOr<std::shared_ptr<const internal::Plan>> Compile(const FunctionName& function);
  absl::StatusOr<std::shared_ptr<const internal::Plan>> CompileFunction(std::string_view attr);
  NodeInfo(const std::string& name, const std::string& op, const Attrs& attrs, int num_inputs,
           int num_outputs, internal::Compiler& compiler)
      : name_(name),
        op_(op),
        attrs_(attrs),
        num_inputs_(num_inputs),
        num_outputs_(num_outputs),
        compiler_(compiler) {}

 private:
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
