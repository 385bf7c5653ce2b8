// Values that a pool's workers, or a GPU, keep from one pass to the next, such as a model's frozen
// weights.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "muster/base/digest.h"
#include "muster/values/value.h"

namespace muster::internal {

// Declares that the tensors of these values will be used again, and will not change, for as long as
// the result lives. A broadcast value or a client's member that is made of them is then sent to a
// worker once, and is recognised by where its tensors lie, without reading them. That is not done
// for every value because a borrowed array may change between two calls. Safe on any thread.
[[nodiscard]] std::shared_ptr<const void> MakeResident(std::vector<Value> values);

struct ResidentKey {
  std::weak_ptr<const void> owner;  // What MakeResident gave.
  Digest digest;                    // Tells the value from the owner's others.
};

// Nothing unless the value has large tensors, and one owner has declared them all.
std::optional<ResidentKey> FindResident(const Value& value);

struct ResidentTensor {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

// A declared tensor of which these elements are a part, if there is one.
std::optional<ResidentTensor> FindResidentAround(std::span<const std::byte> elements);

}  // namespace muster::internal
