// Ops that compute each element from the same elements of one or two inputs. An op is a table of
// small loops, one for each dtype; broadcasting, allocation and checks are shared by all.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "muster/base/status.h"
#include "muster/kernels/support/cast.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Loops over `count` elements. `out` is an input itself, or overlaps none. A step is 1, or 0 for an
// operand that repeats its first element; both may be 0 only if `count` is 1.
using UnaryRow = void (*)(const void* x, void* out, int64_t count);
using BinaryRow = void (*)(const void* x, int64_t x_step, const void* y, int64_t y_step, void* out,
                           int64_t count);

// A T for each dtype that a tensor can have.
template <typename T>
class PerDType {
 public:
  constexpr T& operator[](DType dtype) { return items_[static_cast<size_t>(dtype)]; }
  constexpr const T& operator[](DType dtype) const { return items_[static_cast<size_t>(dtype)]; }

 private:
  std::array<T, static_cast<size_t>(DType::kUInt64) + 1> items_{};
};

template <typename Row>
struct ElementwiseOp {
  struct Loop {
    Row row = nullptr;
    DType operand = DType::kInvalid;
    DType result = DType::kInvalid;
  };

  // The loop for this dtype, or else for the first Wider() one that has a loop, or else null.
  const Loop* Find(DType dtype) const {
    while (dtype != DType::kInvalid && loops[dtype].row == nullptr) dtype = Wider(dtype);
    return dtype != DType::kInvalid ? &loops[dtype] : nullptr;
  }

  std::string_view signature;
  PerDType<Loop> loops;
};

struct UnaryOp : ElementwiseOp<UnaryRow> {};

struct BinaryOp : ElementwiseOp<BinaryRow> {
  // If set, refuses operands that have no result, such as an integer divisor of 0.
  absl::Status (*check)(const Tensor& x, const Tensor& y) = nullptr;
  bool broadcasts = true;
};

// By TensorFlow's name, such as "Exp" or "AddV2"; null if there is none. An op lives for ever, so
// look it up once, in a kernel's factory.
const UnaryOp* FindUnaryOp(std::string_view name);
const BinaryOp* FindBinaryOp(std::string_view name);

// What the op's kernel does, broadcasting included. An operand that is unique() and has the
// result's dtype and shape becomes the result, the first by preference; so move the operands in.
absl::StatusOr<Tensor> Apply(const UnaryOp& op, Tensor x);
absl::StatusOr<Tensor> Apply(const BinaryOp& op, Tensor x, Tensor y);

// The error for a dtype that an op does not take.
absl::Status UnsupportedDType(DType dtype);

}  // namespace muster::internal
