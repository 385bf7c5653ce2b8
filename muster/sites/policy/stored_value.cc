#include "muster/sites/policy/stored_value.h"

#include <algorithm>
#include <system_error>

#include "muster/base/status.h"
#include "muster/serialization/file.h"

namespace muster::internal {

absl::StatusOr<std::optional<Value>> LoadStoredValue(const std::filesystem::path& path,
                                                     int64_t version, std::string_view type) {
  // A file that is there but cannot be examined must not count as absent.
  std::error_code error;
  if (std::filesystem::symlink_status(path, error).type() ==
      std::filesystem::file_type::not_found) {
    return std::nullopt;
  }
  MUSTER_ASSIGN_OR_RETURN(const Value value, LoadValue(path));
  const std::string name = Quote(path.string());
  if (value.is_tuple() && !value.elements().empty() && value[0] != Value(version)) {
    return Unimplemented(name, " was written by another version of Muster");
  }
  MUSTER_ASSIGN_OR_RETURN(const Type expected, Type::Parse(type));
  const bool has_only_tensors =
      value.is_tuple() && std::ranges::all_of(value.elements(), &Value::is_tensor);
  if (has_only_tensors && value.CheckType(expected).ok()) return value;
  return Error(absl::StatusCode::kDataLoss, name, " does not hold what a site keeps there");
}

}  // namespace muster::internal
