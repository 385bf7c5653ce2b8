// The values of the attributes `container` and `shared_name` that have a meaning of their own.
#pragma once

namespace muster::internal {

// The shared name by which TensorFlow gives each handle an object of its own.
inline constexpr const char* kAnonymousName = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

// The objects in this container last for one run, even if that shares state with others.
inline constexpr const char* kPerCallContainer = "muster.per_call";

}  // namespace muster::internal
