// Uniform and normal samples, in a shape that an input gives.
#include <type_traits>

#include "muster/kernels/random/distributions.h"
#include "muster/kernels/random/streams.h"
#include "muster/kernels/support/arguments.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

using Fill = absl::Status (*)(KernelContext&, const Philox&, Tensor&);

absl::StatusOr<Tensor> Filled(const Draw& draw, DType dtype, Fill fill) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(draw.parameter(0), "shape"));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, std::move(shape)));
  MUSTER_RETURN_IF_ERROR(fill(draw.context, draw.stream, out));
  return out;
}

template <Fill kFill>
absl::StatusOr<Tensor> Sample(const Draw& draw) {
  return Filled(draw, draw.dtype, kFill);
}

template <typename T>
absl::Status MoveIntoRange(T low, T high, std::span<T> samples) {
  if (samples.empty()) return absl::OkStatus();
  if (low >= high) return InvalidArgument("minval ", low, " must be less than maxval ", high);
  using Bits = std::make_unsigned_t<T>;
  const Bits range = static_cast<Bits>(high) - static_cast<Bits>(low);
  for (T& sample : samples) {
    sample = static_cast<T>(static_cast<Bits>(low) + static_cast<Bits>(sample) % range);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> SampleIntegers(const Draw& draw) {
  const Tensor& low = draw.parameter(1);
  const Tensor& high = draw.parameter(2);
  MUSTER_RETURN_IF_ERROR(ExpectRank(low, 0, "minval"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(high, 0, "maxval"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(low, high));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Filled(draw, low.dtype(), FillBits));
  MUSTER_RETURN_IF_ERROR(Dispatch(kIndices, out.dtype(), [&]<typename T>() {
    return MoveIntoRange(low.scalar<T>(), high.scalar<T>(), out.mutable_values<T>());
  }));
  return out;
}

}  // namespace

void AddShapedSamplerOps(OpTable& ops) {
  constexpr std::string_view kSeeded = "shape, seed";
  constexpr std::string_view kKeyed = "shape, key, counter, alg";
  AddRandomOp(ops, "RandomUniform", "shape", Sample<FillUniform>);
  AddRandomOp(ops, "StatelessRandomUniform", kSeeded, Sample<FillUniform>);
  AddRandomOp(ops, "StatelessRandomUniformV2", kKeyed, Sample<FillUniform>);
  AddRandomOp(ops, "RandomStandardNormal", "shape", Sample<FillNormal>);
  AddRandomOp(ops, "StatelessRandomNormal", kSeeded, Sample<FillNormal>);
  AddRandomOp(ops, "StatelessRandomNormalV2", kKeyed, Sample<FillNormal>);
  AddRandomOp(ops, "TruncatedNormal", "shape", Sample<FillTruncatedNormal>);
  AddRandomOp(ops, "StatelessTruncatedNormal", kSeeded, Sample<FillTruncatedNormal>);
  AddRandomOp(ops, "StatelessTruncatedNormalV2", kKeyed, Sample<FillTruncatedNormal>);

  constexpr DTypeAttr kBits = {.fallback = DType::kUInt64};
  AddRandomOp(ops, "StatelessRandomUniformFullInt", kSeeded, Sample<FillBits>, kBits);
  AddRandomOp(ops, "StatelessRandomUniformFullIntV2", kKeyed, Sample<FillBits>, kBits);
  AddRandomOp(ops, "NonDeterministicInts", "shape", Sample<FillBits>, {.fallback = DType::kInt64});
  AddRandomOp(ops, "RandomUniformInt", "shape, minval, maxval", SampleIntegers);
  AddRandomOp(ops, "StatelessRandomUniformInt", "shape, seed, minval, maxval", SampleIntegers);
  AddRandomOp(ops, "StatelessRandomUniformIntV2", "shape, key, counter, alg, minval, maxval",
              SampleIntegers);
}

}  // namespace muster::internal
