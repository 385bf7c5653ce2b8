#pragma once

#include <string_view>

namespace muster::internal {

// All the .proto files as one serialized FileDescriptorSet, each after those that it imports.
std::string_view SerializedDescriptors();

}  // namespace muster::internal
