#include "muster/serialization/support/codec.h"

#include <utility>

namespace muster::internal {

absl::StatusOr<Rope> Encode(absl::FunctionRef<void(Writer&)> write) try {
  Writer out;
  write(out);
  return std::move(out).Finish();
} catch (...) {
  return StatusFromCurrentException();
}

absl::StatusOr<std::string> EncodeFlat(absl::FunctionRef<void(Writer&)> write) try {
  MUSTER_ASSIGN_OR_RETURN(const Rope rope, Encode(write));
  return Flatten(rope);
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
