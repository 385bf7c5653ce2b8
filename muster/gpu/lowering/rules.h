// What a rule is given, and the families of rules.
//
// A rule writes one op as primitives. The op's CPU kernel has already run on tensors of the same
// dtypes and shapes, so a rule checks only what depends on data. It knows the shapes of its
// outputs, and may give their elements under any other shape. It is not called if all outputs are
// empty.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "muster/engine/support/static_step.h"
#include "muster/gpu/lowering/value.h"
#include "muster/values/support/find_attr.h"

namespace muster::gpu::lowering {

class StepLowering;

// One node of the step.
class Call {
 public:
  Call(StepLowering& step, const internal::StaticNode& node) : step_(step), node_(node) {}

  const internal::StaticNode& node() const { return node_; }
  const std::string& op() const { return node_.op; }
  Program& program() const;

  // Inputs. A negative number counts from the last.
  int num_inputs() const { return static_cast<int>(node_.inputs.size()); }
  Value operator[](int input) const;
  Values Inputs(int first, int last) const;
  const Tensor* FindConstant(int input) const;  // Null unless the input is a constant.

  // These two refuse an input that is not a constant.
  const Tensor& ConstantInput(int input) const;
  std::vector<int64_t> Integers(int input) const;

  // Outputs.
  const Shape& shape(int output = 0) const { return node_.outputs[output].shape; }
  DType dtype(int output = 0) const { return node_.outputs[output].dtype; }
  Value Filled(double number, int output = 0) const {
    return lowering::Filled(program(), dtype(output), shape(output), number);
  }

  // Attributes.
  template <typename T>
  T Get(std::string_view attr, T fallback = T()) const {
    const T* const value = internal::FindAttr<T>(node_, attr);
    return value != nullptr ? *value : fallback;
  }
  std::vector<int64_t> GetIntegers(std::string_view attr, std::vector<int64_t> fallback = {}) const;

  // Makes the step fail with this message, on any data for which an element of `holds` is false.
  void Check(Value holds, std::string_view message) const;

  // The Philox stream of this run of a stateful random op.
  Value TakeStream() const;

  // The first output of the op's CPU kernel, for other inputs. For a pure op.
  Tensor RunOnCpu(const std::vector<Tensor>& inputs) const;

 private:
  internal::Port PortOf(int input) const {
    return node_.inputs[input < 0 ? input + num_inputs() : input];
  }

  StepLowering& step_;
  const internal::StaticNode& node_;
};

struct Rule {
  std::string_view ops;  // Separated by spaces.
  std::variant<Value (*)(Value), Value (*)(Value, Value), Value (*)(const Call&),
               Values (*)(const Call&)>
      write;
};

using Rules = std::vector<Rule>;

Rules ArrayRules();
Rules ConvolutionRules();
Rules ElementwiseRules();
Rules IndexingRules();
Rules LayerRules();
Rules OptimizerRules();
Rules PoolingRules();
Rules ProductRules();
Rules RandomRules();
Rules RecurrenceRules();
Rules ReductionRules();
Rules ResamplingRules();

// Indexing, which other families use too.

// Checks that each is from 0 to `limit` - 1, and gives them as int64.
Value CheckedIndices(const Call& call, Value indices, int64_t limit);

// The parts of `x` along an axis that `indices` name, in the order of those.
Value TakeAlong(Value x, Value indices, int axis);

// Combines a row of `updates` into the row of `base` that each index names. Without a function it
// replaces the row. An index that is out of range is passed over.
Value ScatterRows(std::optional<Function> function, Value base, Value indices, Value updates);

}  // namespace muster::gpu::lowering
