// Forms of value that the flags of several commands take.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster::internal {

// The items between commas, without the spaces around them. Empty ones are left out.
std::vector<std::string> SplitList(std::string_view list);

// "HOST:PORT". An IPv6 address may come without its brackets.
std::string WithPort(std::string_view host, int64_t port);

}  // namespace muster::internal
