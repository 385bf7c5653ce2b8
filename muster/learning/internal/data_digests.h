// The digests of clients' files, in the forms that the driver and the file resolver exchange.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "muster/base/digest.h"
#include "muster/values/value.h"

namespace muster::internal {

// Parts of a URI, which muster/learning/file_resolver.h describes.
inline constexpr std::string_view kDigestMark = "#digest=";
inline constexpr std::string_view kDigestsMark = "#digests";

// int64[2], and int64[digest,2].
Tensor DigestAsTensor(const Digest& digest);
Tensor DigestsAsTensor(std::span<const Digest> digests);

// One for each two elements of an int64 tensor.
std::vector<Digest> DigestsIn(const Tensor& tensor);

// One digest of all those in a tensor or a nested tuple of tensors, in their order. Split folders
// and checkpoints store the result, so it must never change.
Digest CombineDigests(const Value& digests);

}  // namespace muster::internal
