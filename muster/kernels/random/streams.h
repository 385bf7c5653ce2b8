// Where a random op gets its stream. Most distributions come in up to three ops that differ in
// nothing else.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "muster/engine/op_table.h"
#include "muster/kernels/random/philox.h"

namespace muster::internal {

// The stream for a stateless op's `seed` input, a pair of integers.
absl::StatusOr<Philox> StreamFromSeed(const Tensor& seed);

// The stream of a tf.random.Generator, whose variable is then moved past that many samples.
absl::StatusOr<Philox> TakeFromGenerator(const Tensor& handle, const Tensor& algorithm,
                                         uint64_t samples);

// The part of a stateful op's stream that comes from its `seed` and `seed2` attributes.
class NodeSeeds {
 public:
  explicit NodeSeeds(NodeInfo& node);

  // A stream that no other draw is given.
  Philox NextStream(RunContext& run) const;

 private:
  int64_t seed_;
  int64_t seed2_;
};

// What a sampler is given for one run of its node.
struct Draw {
  KernelContext& context;
  Philox stream;
  DType dtype;  // That of the output, if an attribute gives it.
  bool stateful;
  int stream_first;
  int stream_inputs;

  // The op's inputs, without those that make the stream.
  const Tensor& parameter(int index) const {
    return context.input(index < stream_first ? index : index + stream_inputs);
  }
};

using Sampler = absl::StatusOr<Tensor> (*)(const Draw&);

// The attribute that holds the output's dtype, and its default.
struct DTypeAttr {
  std::string_view name = "dtype";
  DType fallback = DType::kFloat32;
};

// Adds an op with these inputs and one output. If one input is named "seed", the stream comes from
// it. If one is named "key", it comes from that and the next two, "counter" and "alg". Otherwise
// the op is stateful.
void AddRandomOp(OpTable& ops, std::string name, std::string_view inputs, Sampler sampler,
                 DTypeAttr dtype = {});

void AddStreamOps(OpTable& ops);
void AddShapedSamplerOps(OpTable& ops);
void AddParameterizedSamplerOps(OpTable& ops);
void AddSelectionOps(OpTable& ops);
void AddCandidateOps(OpTable& ops);

}  // namespace muster::internal
