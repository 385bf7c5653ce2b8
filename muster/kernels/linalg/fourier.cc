// Fourier transforms over the last one, two or three axes, computed in complex128.

#include <algorithm>
#include <complex>
#include <string>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/linalg/fourier_transform.h"
#include "muster/kernels/linalg/linalg_ops.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

using Complex = std::complex<double>;
enum class Direction : uint8_t { kForward, kInverse };

// Transforms a complex128 tensor along each axis from `first` up to `last`.
absl::Status TransformAxes(const KernelContext& context, Direction direction, int first, int last,
                           Tensor& x) {
  if (x.size() == 0) return absl::OkStatus();
  x.MakeUnique();
  for (int axis = first; axis < last; ++axis) {
    const int64_t length = x.dim(axis);
    if (length > FourierTransform::kMaxLength) {
      return ResourceExhausted("a transform of length ", length, " is above the limit of ",
                               FourierTransform::kMaxLength);
    }
    FourierTransform transform(length);
    std::vector<Complex> line(length);
    const int64_t stride = CountFrom(x.shape(), axis + 1);
    for (int64_t number = 0; number < x.size() / length; ++number) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      Complex* const start =
          x.mutable_data<Complex>() + number / stride * stride * length + number % stride;
      for (int64_t i = 0; i < length; ++i) line[i] = start[i * stride];
      direction == Direction::kForward ? transform.Forward(line) : transform.Inverse(line);
      for (int64_t i = 0; i < length; ++i) start[i * stride] = line[i];
    }
  }
  return absl::OkStatus();
}

absl::Status ComplexTransform(KernelContext& context, Direction direction, int num_axes) {
  const DType dtype = context.input(0).dtype();
  if (!IsComplex(dtype)) return ExpectDType(context.input(0), DType::kComplex64, "input");
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(0), num_axes, "input"));
  MUSTER_ASSIGN_OR_RETURN(Tensor x, Cast(context.TakeInput(0), DType::kComplex128));
  MUSTER_RETURN_IF_ERROR(TransformAxes(context, direction, x.rank() - num_axes, x.rank(), x));
  return SetResult(context, Cast(std::move(x), dtype));
}

// The shape of a real signal, and that of the half of its spectrum which determines the rest.
struct RealShapes {
  Shape signal;
  Shape spectrum;
};

absl::StatusOr<RealShapes> ReadRealShapes(const KernelContext& context, int num_axes) {
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(input, num_axes, "input"));
  MUSTER_ASSIGN_OR_RETURN(const Shape lengths, ReadShape(context.input(1), "fft_length"));
  if (lengths.rank() != num_axes) {
    return InvalidArgument("fft_length must have ", num_axes, " elements, but is ", lengths);
  }
  const Shape signal = JoinShapes({input.shape().Axes(0, input.rank() - num_axes), lengths});
  RealShapes shapes{signal, signal};
  if (signal.back() > 0) shapes.spectrum.back() = signal.back() / 2 + 1;
  return shapes;
}

// The corner of that shape, as complex128. An empty tensor stands for zeros.
absl::StatusOr<Tensor> Corner(const Tensor& input, const Shape& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (input.dim(axis) != 0 && input.dim(axis) < shape[axis]) {
      return InvalidArgument("input has shape ", input.shape(), ", but fft_length needs ", shape);
    }
  }
  if (input.size() == 0) return Tensor::Zeros(DType::kComplex128, shape);
  MUSTER_ASSIGN_OR_RETURN(Tensor corner, ReadBox(shape, input, DenseLayout(input.shape()), shape));
  return Cast(std::move(corner), DType::kComplex128);
}

absl::Status RealForward(KernelContext& context, int num_axes) {
  const Tensor& input = context.input(0);
  const bool wide = input.dtype() == DType::kFloat64;
  if (!wide) MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kFloat32, "input"));
  MUSTER_ASSIGN_OR_RETURN(const RealShapes shapes, ReadRealShapes(context, num_axes));
  const int last = input.rank() - 1;
  MUSTER_ASSIGN_OR_RETURN(Tensor x, Corner(input, shapes.signal));
  MUSTER_RETURN_IF_ERROR(TransformAxes(context, Direction::kForward, last, last + 1, x));
  MUSTER_ASSIGN_OR_RETURN(x, Corner(x, shapes.spectrum));
  MUSTER_RETURN_IF_ERROR(TransformAxes(context, Direction::kForward, last + 1 - num_axes, last, x));
  return SetResult(context, Cast(std::move(x), wide ? DType::kComplex128 : DType::kComplex64));
}

absl::Status RealInverse(KernelContext& context, int num_axes) {
  const Tensor& input = context.input(0);
  const bool wide = input.dtype() == DType::kComplex128;
  if (!wide) MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kComplex64, "input"));
  MUSTER_ASSIGN_OR_RETURN(const RealShapes shapes, ReadRealShapes(context, num_axes));
  const int last = input.rank() - 1;
  MUSTER_ASSIGN_OR_RETURN(Tensor half, Corner(input, shapes.spectrum));
  MUSTER_RETURN_IF_ERROR(
      TransformAxes(context, Direction::kInverse, last + 1 - num_axes, last, half));
  MUSTER_ASSIGN_OR_RETURN(Tensor x, Tensor::Allocate(DType::kComplex128, shapes.signal));
  const int64_t length = x.dim(last);
  const int64_t known = half.dim(last);
  for (int64_t line = 0; line * length < x.size(); ++line) {
    const Complex* const in = half.data<Complex>() + line * known;
    Complex* const out = x.mutable_data<Complex>() + line * length;
    for (int64_t i = 0; i < length; ++i) out[i] = i < known ? in[i] : std::conj(in[length - i]);
  }
  MUSTER_RETURN_IF_ERROR(TransformAxes(context, Direction::kInverse, last, last + 1, x));
  return SetResult(context, Cast(std::move(x), wide ? DType::kFloat64 : DType::kFloat32));
}

}  // namespace

void AddFourierOps(OpTable& ops) {
  for (const int axes : {1, 2, 3}) {
    const std::string name = axes == 1 ? "FFT" : Concat("FFT", axes, "D");
    ops.Add(name, "input -> output",
            [axes](KernelContext& c) { return ComplexTransform(c, Direction::kForward, axes); });
    ops.Add("I" + name, "input -> output",
            [axes](KernelContext& c) { return ComplexTransform(c, Direction::kInverse, axes); });
    ops.Add("R" + name, "input, fft_length -> output",
            [axes](KernelContext& c) { return RealForward(c, axes); },
            {.shape_inputs = {1}, .expands = true});
    ops.Add("IR" + name, "input, fft_length -> output",
            [axes](KernelContext& c) { return RealInverse(c, axes); },
            {.shape_inputs = {1}, .expands = true});
  }
}

}  // namespace muster::internal
