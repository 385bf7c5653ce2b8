#include "muster/data/support/numbers.h"

#include "muster/values/support/dispatch.h"

namespace muster::internal {

Numbers::Numbers(const Tensor& tensor) : bytes_(tensor.bytes()) {
  Dispatch(kReals | kBools, tensor.dtype(), [&]<typename T>() {
    read_ = [](const std::byte* bytes, int64_t index) {
      using Wide = std::conditional_t<kIsNarrowFloat<T>, float, double>;
      return double{static_cast<Wide>(reinterpret_cast<const T*>(bytes)[index])};
    };
  }).IgnoreError();
}

}  // namespace muster::internal
