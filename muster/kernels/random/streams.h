// Where a random op gets its stream. Most distributions come in up to three ops that differ in
// nothing else.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "muster/engine/op_table.h"
#include "muster/kernels/random/philox.h"
#include "muster/kernels/support/random_streams.h"

namespace muster::internal {

// The stream for a stateless op's `seed` input, a pair of integers.
absl::StatusOr<Philox> StreamFromSeed(const Tensor& seed);

// The stream of a tf.random.Generator, whose variable is then moved past that many samples.
absl::StatusOr<Philox> TakeFromGenerator(const Tensor& handle, const Tensor& algorithm,
                                         uint64_t samples);

// Where a stateful op gets its streams, given its `seed` and `seed2` attributes.
//
// Without seeds, a stream follows from the call's key, the node and its step. With seeds it follows
// from them and the step, and not from the node. It is then TensorFlow's stream in a dataset's
// transformations and in a cluster session. Elsewhere it also follows the invocation and the
// client.
class NodeSeeds {
 public:
  explicit NodeSeeds(NodeInfo& node);
  NodeSeeds(int64_t seed, int64_t seed2) : seed_(seed), seed2_(seed2) {}

  // The stream for this run of the node, for which TensorFlow sets aside so many blocks.
  Philox NextStream(RunContext& run, uint64_t blocks) const;

  // Sets aside more blocks for the stream that the node has just been given.
  void Reserve(RunContext& run, uint64_t blocks) const;

 private:
  bool seeded() const { return seed_ != 0 || seed2_ != 0; }

  // The node's place in TensorFlow's stream; null if it does not draw from that.
  uint64_t* FindPosition(RunContext& run) const;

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

// How many blocks of its stream TensorFlow sets aside for a run of a stateful op with this output.
using Reservation = uint64_t (*)(const Draw&, const Tensor& output);

// That of most ops.
uint64_t ReserveForEachSample(const Draw& draw, const Tensor& output);

// The attribute that holds the output's dtype, and its default.
struct DTypeAttr {
  std::string_view name = "dtype";
  DType fallback = DType::kFloat32;
};

// Adds an op with these inputs and one output. If one input is named "seed", the stream comes from
// it. If one is named "key", it comes from that and the next two, "counter" and "alg". Otherwise
// the op is stateful.
void AddRandomOp(OpTable& ops, std::string name, std::string_view inputs, Sampler sampler,
                 DTypeAttr dtype = {}, Reservation reservation = ReserveForEachSample);

void AddStreamOps(OpTable& ops);
void AddShapedSamplerOps(OpTable& ops);
void AddParameterizedSamplerOps(OpTable& ops);
void AddSelectionOps(OpTable& ops);
void AddCandidateOps(OpTable& ops);

}  // namespace muster::internal
