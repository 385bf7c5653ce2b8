#include "muster/learning/internal/data_digests.h"

namespace muster::internal {
namespace {

void AppendBytes(const Value& digests, std::string& bytes) {
  if (digests.is_tuple()) {
    for (const Value& element : digests.elements()) AppendBytes(element, bytes);
  } else {
    const Tensor& tensor = digests.tensor();
    bytes.append(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  }
}

}  // namespace

Tensor DigestAsTensor(const Digest& digest) {
  return Tensor::Vector({static_cast<int64_t>(digest.high), static_cast<int64_t>(digest.low)});
}

Tensor DigestsAsTensor(std::span<const Digest> digests) {
  std::vector<int64_t> numbers;
  for (const Digest& digest : digests) {
    numbers.push_back(static_cast<int64_t>(digest.high));
    numbers.push_back(static_cast<int64_t>(digest.low));
  }
  return *Tensor::Vector<int64_t>(numbers).Reshaped({std::ssize(digests), 2});
}

std::vector<Digest> DigestsIn(const Tensor& tensor) {
  const std::span<const int64_t> numbers = tensor.values<int64_t>();
  std::vector<Digest> digests;
  for (size_t i = 0; i + 1 < numbers.size(); i += 2) {
    digests.push_back({static_cast<uint64_t>(numbers[i]), static_cast<uint64_t>(numbers[i + 1])});
  }
  return digests;
}

Digest CombineDigests(const Value& digests) {
  std::string bytes;
  AppendBytes(digests, bytes);
  return Digest::Of(bytes, HashFunction::kSha256);
}

}  // namespace muster::internal
