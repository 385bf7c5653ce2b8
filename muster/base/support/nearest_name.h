#pragma once

#include <span>
#include <string>
#include <string_view>

namespace muster::internal {

// The name that the user most likely meant, for a message. Case, and a flag's leading dashes, play
// no part. Empty if none is near. Of equally near names it gives the first.
std::string NearestName(std::string_view given, std::span<const std::string> names);

}  // namespace muster::internal
