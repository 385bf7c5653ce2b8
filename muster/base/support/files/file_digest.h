#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/base/digest.h"

namespace muster::internal {

// A SHA-256 digest of the bytes of a regular file. Safe on any thread.
//
// The process remembers the digests of the last 262,144 files, and reads one again only if its
// size, its inode or one of its times has changed.
absl::StatusOr<Digest> DigestOfFile(const std::string& path, const CancelToken& cancel);

}  // namespace muster::internal
