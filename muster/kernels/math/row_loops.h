// Making an elementwise op's loops from a function of single elements. The function is an object
// without state, such as a lambda that captures nothing.
#pragma once

#include <cstdint>
#include <type_traits>

#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/math/vector_width.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {

// All other dtypes of each kind widen to one of these.
inline constexpr Elements<float> kFloat32s;
inline constexpr Elements<double> kFloat64s;
inline constexpr Elements<std::complex<double>> kComplex128s;
inline constexpr auto kWideIntegers = kIndices | Elements<uint64_t>();
inline constexpr auto kWideReals = kWideFloats | kWideIntegers;

template <typename Function, typename T>
void UnaryLoop(const void* x, void* out, int64_t count) {
  const auto* const xs = static_cast<const T*>(x);
  auto* const results = static_cast<std::invoke_result_t<Function, T>*>(out);
  MUSTER_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; ++i) results[i] = Function()(xs[i]);
}

// Small, and not vectorised.
template <typename Function, typename T>
void StridedLoop(const void* x, int64_t x_step, const void* y, int64_t y_step, void* out,
                 int64_t count) {
  const auto* xs = static_cast<const T*>(x);
  const auto* ys = static_cast<const T*>(y);
  auto* const results = static_cast<std::invoke_result_t<Function, T, T>*>(out);
  for (int64_t i = 0; i < count; ++i, xs += x_step, ys += y_step) results[i] = Function()(*xs, *ys);
}

template <typename Function, typename T>
void VectorLoop(const void* x, int64_t x_step, const void* y, int64_t y_step, void* out,
                int64_t count) {
  const auto* const xs = static_cast<const T*>(x);
  const auto* const ys = static_cast<const T*>(y);
  auto* const results = static_cast<std::invoke_result_t<Function, T, T>*>(out);
  if (x_step == 0) {
    const T repeated = *xs;
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < count; ++i) results[i] = Function()(repeated, ys[i]);
  } else if (y_step == 0) {
    const T repeated = *ys;
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < count; ++i) results[i] = Function()(xs[i], repeated);
  } else {
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < count; ++i) results[i] = Function()(xs[i], ys[i]);
  }
}

// Gives `op` a loop for each of these dtypes.
template <typename... Ts, typename Function>
void Define(UnaryOp& op, Elements<Ts...> /*dtypes*/, Function /*function*/) {
  ((op.loops[kDTypeOf<Ts>] = {&UnaryLoop<Function, Ts>, kDTypeOf<Ts>,
                              kDTypeOf<std::invoke_result_t<Function, Ts>>}),
   ...);
}

template <typename... Ts, typename Function>
void Define(BinaryOp& op, Elements<Ts...> /*dtypes*/, Function /*function*/) {
  ((op.loops[kDTypeOf<Ts>] = {&StridedLoop<Function, Ts>, kDTypeOf<Ts>,
                              kDTypeOf<std::invoke_result_t<Function, Ts, Ts>>}),
   ...);
}

// The same for an op that training steps spend time in. It also gets a float32 loop, which is
// compiled for each vector width.
template <typename... Ts, typename Function>
void DefineHot(UnaryOp& op, Elements<Ts...> other_dtypes, Function function) {
  Define(op, other_dtypes, function);
  op.loops[DType::kFloat32] = {Widest<&UnaryLoop<Function, float>>(), DType::kFloat32,
                               kDTypeOf<std::invoke_result_t<Function, float>>};
}

template <typename... Ts, typename Function>
void DefineHot(BinaryOp& op, Elements<Ts...> other_dtypes, Function function) {
  Define(op, other_dtypes, function);
  op.loops[DType::kFloat32] = {Widest<&VectorLoop<Function, float>>(), DType::kFloat32,
                               kDTypeOf<std::invoke_result_t<Function, float, float>>};
}

// The same, with a float32 loop that is already written.
template <void (*kRow)(const float*, float*, int64_t), typename... Ts, typename Function>
void DefineWithRow(UnaryOp& op, Elements<Ts...> other_dtypes, Function function) {
  Define(op, other_dtypes, function);
  const UnaryRow row = [](const void* x, void* out, int64_t count) {
    kRow(static_cast<const float*>(x), static_cast<float*>(out), count);
  };
  op.loops[DType::kFloat32] = {row, DType::kFloat32, DType::kFloat32};
}

// Replaces the loops of these dtypes with ones that use the baseline's vectors.
template <typename... Ts, typename Function>
void Vectorize(BinaryOp& op, Elements<Ts...> /*dtypes*/, Function /*function*/) {
  ((op.loops[kDTypeOf<Ts>].row = &VectorLoop<Function, Ts>), ...);
}

}  // namespace muster::internal
