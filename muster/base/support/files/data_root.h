#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::internal {

// The "/path" of "file:///path" or "file://host/path", and any other name as it is. Like
// TensorFlow, it ignores the host and decodes no percent signs.
std::string_view WithoutFileScheme(std::string_view name);

// The absolute, link-free path of a file or folder under `root`. `path` is absolute, relative to
// the root, or starts with file://. Fails with PERMISSION_DENIED if the root is empty, or if the
// path leads out of it or to something like a pipe or a device; and with NOT_FOUND if there is
// nothing there.
//
// It guards against whoever chose the path, not against someone who can write under the root.
absl::StatusOr<std::string> ResolveDataPath(std::string_view root, std::string_view path);

}  // namespace muster::internal
