// What the string ops share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/engine/kernel.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {

// Sets output 0 to a tensor of this dtype and the shape of input 0, which must hold strings.
// `convert` sets the element of that index from that string.
absl::Status ConvertStrings(
    KernelContext& context, DType dtype,
    absl::FunctionRef<absl::Status(const std::string&, Tensor&, int64_t)> convert);

// The same, for a conversion that cannot fail and returns the element.
template <typename Convert>
absl::Status MapStrings(KernelContext& context, const Convert& convert) {
  using T = decltype(convert(std::string()));
  return ConvertStrings(context, kDTypeOf<T>, [&](const std::string& text, Tensor& out, int64_t i) {
    out.mutable_data<T>()[i] = convert(text);
    return absl::OkStatus();
  });
}

// A tensor of rank 1 that takes the strings.
absl::StatusOr<Tensor> StringVector(std::vector<std::string> strings);

// Sets an element of a float32, float64, int32 or int64 tensor from its decimal form.
absl::Status ParseNumber(const std::string& text, Tensor& out, int64_t index);

// Sets an output, or passes on the error.
absl::Status SetOutput(KernelContext& context, int index, absl::StatusOr<Tensor> tensor);

}  // namespace muster::internal
