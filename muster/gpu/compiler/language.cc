#include "muster/gpu/compiler/language.h"

#include <cmath>
#include <cstring>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "muster/base/text.h"
#include "muster/gpu/primitives/functions.h"

namespace muster::gpu {

// A value that two kernels compute must have the same bits in both, so the compiler may not fuse a
// multiplication and an addition as it likes. NVRTC is told so by an option.
const std::string_view kPrelude = R"(#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1)))
#define FUNCTION static
#define GLOBAL __global
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define BLOCK get_group_id(0)
#define CLIENT ((long)get_group_id(1))
#else
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads)
#define FUNCTION static __device__
#define GLOBAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define THREAD ((int)threadIdx.x)
#define BLOCK blockIdx.x
#define CLIENT ((long)blockIdx.y)
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_ulong __double_as_longlong
#define mul_hi __umulhi
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#endif
)";

// Philox 4x32-10, as in kernels/random/philox.cc.
const std::string_view kPhilox = R"(
FUNCTION uint philox(ulong key, ulong low, ulong high, ulong word) {
  const ulong counter = low + word / 4;
  if (counter < low) ++high;
  uint a = (uint)counter, b = (uint)(counter >> 32), c = (uint)high, d = (uint)(high >> 32);
#pragma unroll
  for (uint turn = 0; turn < 10; ++turn) {
    const uint next_a = mul_hi(0xCD9E8D57u, c) ^ b ^ ((uint)key + turn * 0x9E3779B9u);
    const uint next_c = mul_hi(0xD2511F53u, a) ^ d ^ ((uint)(key >> 32) + turn * 0xBB67AE85u);
    b = 0xCD9E8D57u * c;
    d = 0xD2511F53u * a;
    a = next_a;
    c = next_c;
  }
  return word % 4 == 0 ? a : word % 4 == 1 ? b : word % 4 == 2 ? c : d;
}
)";

std::string_view TypeName(DType dtype) {
  switch (ElementSize(dtype)) {
    case 1:
      return IsSignedInteger(dtype) ? "signed char" : "uchar";
    case 2:
      return IsSignedInteger(dtype) ? "short" : "ushort";
    case 4:
      return IsFloating(dtype) ? "float" : IsSignedInteger(dtype) ? "int" : "uint";
    default:
      return IsFloating(dtype) ? "double" : IsSignedInteger(dtype) ? "long" : "ulong";
  }
}

std::string LiteralText(const Tensor& scalar) {
  const DType dtype = scalar.dtype();
  if (dtype == DType::kFloat32 && std::isfinite(scalar.scalar<float>())) {
    return absl::StrFormat("%.8ef", scalar.scalar<float>());
  }
  if (dtype == DType::kFloat64 && std::isfinite(scalar.scalar<double>())) {
    return absl::StrFormat("%.16e", scalar.scalar<double>());
  }
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.bytes(), ElementSize(dtype));
  const std::string number = Concat(bits, ElementSize(dtype) == 8 ? "ul" : "u");
  return IsFloating(dtype) ? Concat("as_", TypeName(dtype), "(", number, ")") : number;
}

std::string FunctionText(Function function, DType dtype, std::span<const std::string> operands) {
  const FunctionInfo& info = InfoOf(function);
  std::vector<std::pair<std::string, std::string>> names = {
      {"$U", ElementSize(dtype) == 8 ? "ulong" : "uint"},
      {"$S", IsSignedInteger(dtype) ? "1" : "0"},
      {"$W", Concat(8 * ElementSize(dtype) - 1)},
      {"$M", dtype == DType::kBool ? "1" : Concat("(", TypeName(dtype), ")-1")}};
  for (size_t i = 0; i < operands.size(); ++i) names.emplace_back(Concat("$", i), operands[i]);
  return absl::StrReplaceAll(ToAbsl(IsFloating(dtype) ? info.of_floats : info.of_integers), names);
}

std::string CastText(const std::string& operand, DType from, DType to) {
  if (to == DType::kBool) return Concat(operand, " != 0");
  if (!IsFloating(from) || IsFloating(to)) return operand;

  // As on x86-64: through int or long, whose lowest value stands for all that do not fit.
  const bool through_int = ElementSize(to) < 4 || to == DType::kInt32;
  const auto convert = [&](const std::string& x) {
    return through_int ? Concat("(fabs(", x, ") < 2147483648.0f ? (int)", x, " : (int)(1u << 31))")
                       : Concat("(fabs(", x, ") < 9223372036854775808.0f ? (long)", x,
                                " : (long)(1ul << 63))");
  };
  if (to != DType::kUInt64) return convert(operand);
  return Concat(operand, " >= 9223372036854775808.0f ? (ulong)",
                convert(Concat("(", operand, " - 9223372036854775808.0f)")),
                " ^ (1ul << 63) : (ulong)", convert(operand));
}

std::string BitcastText(const std::string& operand, DType from, DType to) {
  const std::string_view bits = ElementSize(from) == 8 ? "ulong" : "uint";
  return Concat("as_", IsFloating(to) ? TypeName(to) : bits, "(", operand, ")");
}

}  // namespace muster::gpu
