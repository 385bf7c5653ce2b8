// The language of kernels, which is both OpenCL C 1.2 and CUDA C.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "muster/gpu/primitives/program.h"

namespace muster::gpu {

// What every kernel starts with. It defines KERNEL, FUNCTION, GLOBAL, SHARED, BARRIER, THREAD (of
// its block), BLOCK (of its client) and CLIENT, and gives CUDA the few names of OpenCL that we use.
extern const std::string_view kPrelude;

// Defines `uint philox(ulong key, ulong low, ulong high, ulong word)`.
extern const std::string_view kPhilox;

// A bool is a uchar that is 0 or 1.
std::string_view TypeName(DType dtype);

// These give expressions, which the caller converts to the result's type. Operands are names.
std::string LiteralText(const Tensor& scalar);
std::string FunctionText(Function function, DType dtype, std::span<const std::string> operands);
std::string CastText(const std::string& operand, DType from, DType to);
std::string BitcastText(const std::string& operand, DType from, DType to);

}  // namespace muster::gpu
