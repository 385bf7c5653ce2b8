// What the name of an op tells of it.
#pragma once

#include <initializer_list>
#include <string_view>

namespace muster::internal {

// Whether one of the words is a part of the name.
bool HasAnyOf(std::string_view op, std::initializer_list<std::string_view> words);

// Whether the values of small inputs can make its output large, as for Fill.
bool IsSizedByValues(std::string_view op);

}  // namespace muster::internal
