#include "muster/values/support/own_count.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace muster::internal {

Tensor WithOwnCount(const Tensor& tensor) {
  constexpr size_t kLargestInline = 16;
  if (!IsPlain(tensor.dtype()) || tensor.byte_size() <= kLargestInline) return tensor;
  absl::StatusOr<Tensor> view =
      Tensor::Borrow(tensor.dtype(), tensor.shape(), {tensor.bytes(), tensor.byte_size()},
                     std::shared_ptr<const void>(nullptr, TensorKeeper{tensor}));
  return view.ok() ? *std::move(view) : Tensor(tensor);
}

Value WithOwnCounts(const Value& value) {
  if (value.is_tensor()) return WithOwnCount(value.tensor());
  if (!value.is_tuple()) return value;
  std::vector<Value> elements;
  elements.reserve(value.elements().size());
  for (const Value& element : value.elements()) elements.push_back(WithOwnCounts(element));
  return Value::Tuple(std::move(elements), WithOwnCount(value.names(), value.elements().size()));
}

Names WithOwnCount(const Names& names, size_t count) {
  if (!names.any()) return {};
  std::vector<std::string> copies;
  for (size_t i = 0; i < count; ++i) copies.emplace_back(names[i]);
  return copies;
}

}  // namespace muster::internal
