// Arrays to and from tensors. All of these need the GIL, and may throw what users' objects raise.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::python {

namespace nb = nanobind;

// Whether it is an array or a scalar of NumPy's, or has `__dlpack__`.
bool IsArray(nb::handle object);

// Reads a NumPy array, a DLPack producer, a scalar or nested lists. A contiguous array is borrowed,
// so call MakeUnique on a tensor that must outlast a later write to the array.
//
// With a dtype, numbers convert as CastNumbers says. Without one, an array keeps its own, and
// Python's numbers become float32, complex64, and int32 if they fit. The error is a reason, such as
// "it is NoneType".
absl::StatusOr<Tensor> ToTensor(nb::handle object, std::optional<DType> dtype = std::nullopt);

// Tensor::MakeUnique, which releases the GIL for a large copy.
void MakeUnique(Tensor& tensor);

enum class ArrayForm : uint8_t {
  kNumPy,   // An array, or a scalar at rank 0. A bfloat16 one needs the ml_dtypes package.
  kDLPack,  // An object for `torch.from_dlpack` and the like. Strings come as for NumPy.
};

// A writable array that shares its memory with nothing else. It takes over the elements of a tensor
// that is unique(), and copies those of any other. Strings are bytes, in an array of objects.
nb::object FromTensor(Tensor tensor, ArrayForm form = ArrayForm::kNumPy);

}  // namespace muster::python
