// Random ops. They spend the words of a Philox stream exactly as the CPU's kernels do.
#include <numbers>

#include "muster/gpu/lowering/rules.h"
#include "muster/kernels/support/random_streams.h"

namespace muster::gpu::lowering {
namespace {

constexpr DType kUInt64 = DType::kUInt64;

Value Bits(const Call& c, uint64_t bits) { return Constant(c.program(), Tensor::Vector({bits})); }

Value Words(Value stream, const Shape& shape) {
  return {stream.program(), stream.program().RandomBits(stream.id(), shape)};
}

// The 64-bit numbers whose low and high halves are those columns of the words.
Value Joined(Value words, int low, int high) {
  const auto half = [&](int column) { return Cast(Slice(words, -1, column, 1), kUInt64); };
  return half(low) | (half(high) << 32);
}

// A stateless op scrambles its pair of seeds first.
Value StreamOfSeeds(const Call& c, Value seeds) {
  const Value counter = Cast(Cast(seeds, DType::kInt64), kUInt64);
  const Value mixed = Words(Concatenate({Bits(c, internal::kSeedScramblingKey), counter}, 0), {4});
  return Concatenate({Joined(mixed, 0, 1), Bits(c, 0), Joined(mixed, 2, 3)}, 0);
}

// The op's own kernel has checked a constant.
void CheckAlgorithm(const Call& c, int input) {
  if (c.FindConstant(input) != nullptr) return;
  c.Check(Equal(c[input], 1) | Equal(c[input], 3), "the random algorithm is not Philox");
}

Value StreamOf(const Call& c) {
  if (!c.op().starts_with("Stateless")) return c.TakeStream();
  if (!c.op().ends_with("V2")) return StreamOfSeeds(c, c[1]);
  CheckAlgorithm(c, 3);
  return Concatenate({c[1], Slice(c[2], 0, 0, 2)}, 0);
}

// A column of floats from 0 up to 1, made by setting the fraction of a number from 1 up to 2.
Value Uniform(const Call& c, int64_t count) {
  if (c.dtype() == DType::kFloat64) {
    const Value bits = Joined(Words(StreamOf(c), {count, 2}), 1, 0);
    return Bitcast((bits & Bits(c, 0xFFFFFFFFFFFFF)) | Bits(c, 0x3FF0000000000000), c.dtype()) - 1;
  }
  return Bitcast((Words(StreamOf(c), {count, 1}) & 0x7FFFFF) | 0x3F800000, c.dtype()) - 1;
}

// The Box-Muller transform. The floor keeps the logarithm finite.
Value Normal(const Call& c) {
  const int64_t count = *c.shape().ElementCount();
  const int64_t pairs = (count + 1) / 2;
  const Value units = Reshape(Uniform(c, 2 * pairs), {pairs, 2});
  const Value radius = Sqrt(-2 * Log(Max(Slice(units, 1, 0, 1), 1e-7)));
  const Value angle = 2 * std::numbers::pi * Slice(units, 1, 1, 1);
  const Value wave = Select(Equal(Positions(units, 1), 0), Apply(Function::kSin, angle),
                            Apply(Function::kCos, angle));
  return Slice(Reshape(wave * radius, {2 * pairs}), 0, 0, count);
}

// Unsigned integers as wide as the output's.
Value UnsignedIntegers(const Call& c) {
  const int64_t count = *c.shape().ElementCount();
  if (ElementSize(c.dtype()) == 4) return Words(StreamOf(c), {count});
  return Joined(Words(StreamOf(c), {count, 2}), 0, 1);
}

Value IntegersInRange(const Call& c) {
  c.Check(c[-2] < c[-1], "minval must be less than maxval");
  const Value bits = UnsignedIntegers(c);
  const Value low = Cast(c[-2], bits.dtype());
  return Cast(low + bits % (Cast(c[-1], bits.dtype()) - low), c.dtype());
}

Values KeyAndCounter(const Call& c) {
  const Value stream = StreamOfSeeds(c, c[0]);
  Values outputs = {Slice(stream, 0, 0, 1), Slice(stream, 0, 1, 2)};
  if (c.node().outputs.size() > 2) outputs.push_back(c.Filled(1, 2));
  return outputs;
}

// A generator's variable holds the halves of its counter, and then its key.
Values ReadAndSkip(const Call& c) {
  CheckAlgorithm(c, 1);
  const Value state = Cast(c[0], kUInt64);
  const Value before = Slice(state, 0, 0, 1);
  const Value low = before + c[2] * internal::kBlocksPerSample;
  const Value high = Slice(state, 0, 1, 1) + Cast(low < before, kUInt64);
  const Value after = Concatenate({low, high, Slice(state, 0, 2, state.size() - 2)}, 0);
  return {Slice(c[0], 0, 0, 3), Cast(after, DType::kInt64)};
}

}  // namespace

Rules RandomRules() {
  return {
      {"RandomUniform StatelessRandomUniform StatelessRandomUniformV2",
       [](const Call& c) { return Uniform(c, *c.shape().ElementCount()); }},
      {"RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2", Normal},
      {"RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", IntegersInRange},
      {"NonDeterministicInts StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2",
       [](const Call& c) { return Cast(UnsignedIntegers(c), c.dtype()); }},
      {"StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", KeyAndCounter},
      {"RngReadAndSkip", ReadAndSkip},
  };
}

}  // namespace muster::gpu::lowering
