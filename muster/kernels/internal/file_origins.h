// A decoder sees only bytes, which may have passed through several dataset stages since ReadFile
// gave them. So a run remembers the digests of the files that it read last, and a decoder that
// fails looks its input up among them.
#pragma once

#include <string_view>

#include "muster/engine/kernel.h"

namespace muster::internal {

void RememberFile(RunContext& run, std::string_view path, std::string_view contents);

// The kernel, with the name of the file added to its errors if its first input is a whole file.
// It must not take that input.
Kernel NamingTheFile(Kernel decoder);

}  // namespace muster::internal
