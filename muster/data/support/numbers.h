#pragma once

#include <cstddef>
#include <cstdint>

#include "muster/values/tensor.h"

namespace muster::internal {

// Reads the elements of a tensor of real numbers or bools, which it borrows.
class Numbers {
 public:
  explicit Numbers(const Tensor& tensor);
  double operator[](int64_t index) const { return read_(bytes_, index); }

 private:
  const std::byte* bytes_;
  double (*read_)(const std::byte*, int64_t) = nullptr;
};

}  // namespace muster::internal
