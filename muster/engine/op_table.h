// The ops that an engine can run.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/engine/kernel.h"

namespace muster {
namespace internal {
struct FlowGraph;
}  // namespace internal

enum class OpEffect : uint8_t {
  // The outputs follow from the inputs and attributes alone. The engine may run it at load, if its
  // inputs are constant, and may merge it with an equal node.
  kPure,
  // It reads or changes state, draws random numbers, makes a dataset or runs a function.
  kStateful,
};

struct Op {
  // A named input or output. It is one tensor unless it is a `list`.
  struct Argument {
    std::string name;
    bool list = false;
    // For a list: the attribute that is its length, or is a list as long. Empty if any will do.
    std::string length_attr;
  };

  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  OpEffect effect = OpEffect::kPure;
  KernelFactory factory;

  // Whether it took the place of an earlier op of its name. Muster then assumes nothing about what
  // it computes, so no rewrite fuses it or reasons from its name.
  bool replaces = false;
};

// Fill it on one thread; after that any number may read it. To add ops to the standard ones, start
// from a copy of *StandardOps() (muster/kernels/standard_ops.h).
class OpTable {
 public:
  // Adds an op, or replaces the one of that name. The signature names its inputs and outputs, as
  // TensorFlow does:
  //   "x, y -> z"                     two inputs and one output
  //   "values*, axis -> output"       any number of inputs, and then one more
  //   "value -> output*num"           as many outputs as the attribute `num` says
  //   "input*Tin -> output*Tout"      as many of each as those attributes list; none if absent
  //   "resource, value ->"            no output
  // Graphs refer to outputs by name, so an op with several must use TensorFlow's names.
  void Add(std::string name, std::string_view signature, KernelFactory factory,
           OpEffect effect = OpEffect::kPure);

  // The same, for an op that has no attributes to read.
  void Add(std::string name, std::string_view signature, Kernel kernel,
           OpEffect effect = OpEffect::kPure);

  // Stores an op as it is, `replaces` included. It is for wrapping a kernel without changing what
  // the op computes.
  void Put(std::string name, Op op);

  // Null if there is none.
  const Op* Find(std::string_view name) const;

  // Whether the op of this name has taken the place of an earlier one.
  bool IsReplaced(std::string_view name) const;

  // Sorted. Ops whose names start with "_Muster" are the engine's own, and are left out.
  std::vector<std::string> Names() const;

  // Internal to Muster: changes to make to each graph at load, in the order that they were added.
  // A lowering runs as soon as calls are inlined, and an optimisation after simplification.
  using Rewrite = std::function<absl::Status(internal::FlowGraph&)>;
  void AddLowering(Rewrite rewrite) { lowerings_.push_back(std::move(rewrite)); }
  void AddOptimization(Rewrite rewrite) { optimizations_.push_back(std::move(rewrite)); }
  const std::vector<Rewrite>& lowerings() const { return lowerings_; }
  const std::vector<Rewrite>& optimizations() const { return optimizations_; }

 private:
  std::map<std::string, Op, std::less<>> ops_;
  std::vector<Rewrite> lowerings_;
  std::vector<Rewrite> optimizations_;
};

}  // namespace muster
