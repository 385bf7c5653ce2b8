// The random key of an invocation that is given none.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "muster/base/digest.h"
#include "muster/base/random_key.h"
#include "muster/values/value.h"

namespace muster::internal {

// The digest of a tuple follows from those of its elements, without their names. So an argument has
// one digest whether it reaches a worker whole or in parts.
Digest DigestOfArgument(const Value& argument);
Digest DigestOfTuple(std::span<const Digest> elements);

// The key of the invocation of that number, in a run with or without a seed. It reads all of the
// argument only if a draw could depend on it: with a seed, or if `function` has a seeded op.
RandomKey InvocationKey(std::optional<uint64_t> seed, uint64_t number, const Computation& function,
                        const std::optional<Value>& argument);

// Whether it is the intrinsic by which a pool runs a pass on a worker. The argument of such a call
// holds all the keys that it needs, so the call's own key plays no part.
bool BringsOwnKeys(const Value& function);

}  // namespace muster::internal
