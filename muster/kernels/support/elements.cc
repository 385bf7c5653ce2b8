#include "muster/kernels/support/elements.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

namespace muster::internal {
namespace {

template <size_t kSize>
void Repeat(const std::byte* element, int64_t count, std::byte* out) {
  std::array<std::byte, kSize> pattern{};
  std::memcpy(pattern.data(), element, kSize);
  for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * kSize, pattern.data(), kSize);
}

}  // namespace

void CopyElements(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to) {
  if (source.dtype() == DType::kString) {
    std::copy_n(source.data<std::string>() + from, count, target.mutable_data<std::string>() + to);
    return;
  }
  const size_t size = ElementSize(source.dtype());
  std::memmove(target.mutable_bytes() + to * size, source.bytes() + from * size, count * size);
}

void RepeatElement(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to) {
  if (count == 0) return;
  if (source.dtype() == DType::kString) {
    std::fill_n(target.mutable_data<std::string>() + to, count, source.data<std::string>()[from]);
    return;
  }
  const size_t size = ElementSize(source.dtype());
  const auto repeat = size == 1   ? Repeat<1>
                      : size == 2 ? Repeat<2>
                      : size == 4 ? Repeat<4>
                      : size == 8 ? Repeat<8>
                                  : Repeat<16>;
  repeat(source.bytes() + from * size, count, target.mutable_bytes() + to * size);
}

}  // namespace muster::internal
