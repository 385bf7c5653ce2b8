// The safetensors format: the size of a JSON header, the header, and the tensors' bytes.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster::internal {

struct Safetensors {
  Value tensors;  // A flat tuple with names.
  std::map<std::string, std::string> metadata;
};

// The tensors share the file's bytes. Fails with DATA_LOSS if the file is cut short or too long,
// and with INVALID_ARGUMENT for any other fault, a header of over 16 MiB included.
absl::StatusOr<Safetensors> DecodeSafetensors(std::string file);

// If it fails, a file that was there is left as it was.
absl::Status WriteSafetensors(const Safetensors& content, const std::string& path);

}  // namespace muster::internal
