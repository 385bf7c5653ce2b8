#include "muster/kernels/text/strings.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

bool Parse(const std::string& text, float* out) { return absl::SimpleAtof(text, out); }
bool Parse(const std::string& text, double* out) { return absl::SimpleAtod(text, out); }

// TensorFlow takes no plus sign before an integer.
template <typename T>
bool Parse(const std::string& text, T* out) {
  return text.find('+') == std::string::npos && absl::SimpleAtoi(text, out);
}

}  // namespace

absl::Status ConvertStrings(
    KernelContext& context, DType dtype,
    absl::FunctionRef<absl::Status(const std::string&, Tensor&, int64_t)> convert) {
  constexpr int64_t kStringsBetweenChecks = 1024;
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, input.shape()));
  for (int64_t i = 0; i < input.size(); ++i) {
    MUSTER_RETURN_IF_ERROR(convert(input.data<std::string>()[i], out, i));
    if ((i + 1) % kStringsBetweenChecks == 0) MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
  }
  return SetResult(context, std::move(out));
}

absl::StatusOr<Tensor> StringVector(std::vector<std::string> strings) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, {std::ssize(strings)}));
  std::ranges::move(strings, out.mutable_data<std::string>());
  return out;
}

absl::Status ParseNumber(const std::string& text, Tensor& out, int64_t index) {
  return Dispatch(kWideFloats | kIndices, out.dtype(), [&]<typename T>() {
    if (Parse(text, out.mutable_data<T>() + index)) return absl::OkStatus();
    return InvalidArgument(Quote(text), " is not a valid ", out.dtype());
  });
}

absl::Status SetOutput(KernelContext& context, int index, absl::StatusOr<Tensor> tensor) {
  if (!tensor.ok()) return std::move(tensor).status();
  context.SetOutput(index, *std::move(tensor));
  return absl::OkStatus();
}

}  // namespace muster::internal
