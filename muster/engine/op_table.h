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
#include "muster/engine/op_traits.h"

namespace muster {
namespace internal {
struct FlowGraph;
using Rewrite = std::function<absl::Status(FlowGraph&)>;
struct Rewrites {
  std::vector<Rewrite> lowerings;
  std::vector<Rewrite> optimizations;
};
}  // namespace internal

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
  OpTraits traits;
  KernelFactory factory;

  // Whether it took the place of an earlier op of its name. Muster then knows only its traits, so
  // no rewrite fuses it or reasons from its name.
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
           const OpTraits& traits = {});

  // The same, for an op that has no attributes to read.
  void Add(std::string name, std::string_view signature, Kernel kernel,
           const OpTraits& traits = {});

  // The same, for an op whose only trait is its effect.
  void Add(std::string name, std::string_view signature, KernelFactory factory, OpEffect effect);
  void Add(std::string name, std::string_view signature, Kernel kernel, OpEffect effect);

  // Stores an op as it is, `replaces` included. It is for wrapping a kernel without changing what
  // the op computes.
  void Put(std::string name, Op op);

  // Null if there is none.
  const Op* Find(std::string_view name) const;

  // Those of the op. If there is none, those of a stateful op of which nothing else is known.
  const OpTraits& TraitsOf(std::string_view name) const;

  // Whether the op of this name has taken the place of an earlier one.
  bool IsReplaced(std::string_view name) const;

  // Sorted. Ops whose names start with "_Muster" are the engine's own, and are left out.
  std::vector<std::string> Names() const;

 private:
  friend struct internal::KernelAccess;

  std::map<std::string, Op, std::less<>> ops_;
  internal::Rewrites rewrites_;
};

}  // namespace muster
