// Forms of value that the flags of several commands take.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::internal {

// The items between commas, without the spaces around them. Empty ones are left out.
std::vector<std::string> SplitList(std::string_view list);

// "HOST:PORT". An IPv6 address may come without its brackets.
std::string WithPort(std::string_view host, int64_t port);

// Reads "1048576", "512M", "1.5 GiB" or "2gb". Each unit is 1024 of the one before.
absl::StatusOr<int64_t> ParseBytes(std::string_view flag, const std::string& text);

}  // namespace muster::internal
