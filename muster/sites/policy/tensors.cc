#include "muster/sites/policy/tensors.h"

#include <algorithm>

#include "muster/base/text.h"

namespace muster::internal {
namespace {

void AppendLeaves(const Value& nest, std::vector<const Value*>& leaves) {
  if (!nest.is_tuple()) return leaves.push_back(&nest);
  for (const Value& element : nest.elements()) AppendLeaves(element, leaves);
}

}  // namespace

std::vector<const Value*> LeavesOf(const Value& nest) {
  std::vector<const Value*> leaves;
  AppendLeaves(nest, leaves);
  return leaves;
}

std::vector<Tensor> TensorsIn(const Value& nest) {
  std::vector<Tensor> tensors;
  for (const Value* const leaf : LeavesOf(nest)) {
    if (leaf->is_tensor()) tensors.push_back(leaf->tensor());
  }
  return tensors;
}

int64_t CountElements(std::span<const Tensor> tensors) {
  int64_t elements = 0;
  for (const Tensor& tensor : tensors) elements += tensor.size();
  return elements;
}

int64_t CountBytes(std::span<const Tensor> tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::kString) {
      bytes += tensor.byte_size();
      continue;
    }
    for (const std::string& text : tensor.values<std::string>()) bytes += text.size();
  }
  return static_cast<int64_t>(bytes);
}

std::string ListTypes(std::span<const Tensor> tensors, size_t most) {
  std::vector<std::string> types;
  for (const Tensor& tensor : tensors.first(std::min(most, tensors.size()))) {
    types.push_back(tensor.TypeString());
  }
  if (tensors.size() > most) types.push_back(Concat("and ", tensors.size() - most, " more"));
  return Join(types, ", ");
}

}  // namespace muster::internal
