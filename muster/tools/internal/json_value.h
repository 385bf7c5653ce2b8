// Values as JSON, for the command line.
//
//   tensor       a number, a bool or a string, or nested arrays of them
//   tuple        an array; or an object, if every element has a name
//   sequence     an array of its elements
//   federated    its member if it is all-equal, and otherwise an array of them
//
// A float that JSON lacks is "NaN", "Infinity" or "-Infinity". A complex number is {"real": ...,
// "imag": ...}, and a string that is not UTF-8 is {"base64": ...}.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/engine/engine_options.h"
#include "muster/values/value.h"

namespace muster::internal {

// The text, or that of the file which "@PATH" names.
absl::StatusOr<std::string> ExpandJsonArgument(const std::string& text);

// A number rounds to a floating dtype, but must be exactly one of an integer dtype.
absl::StatusOr<Value> ValueFromJson(std::string_view json, const Type& type);

struct JsonOptions {
  // A longer sequence is refused, because it may be endless.
  int64_t max_elements = 10'000;
  EngineOptions engine;
  CancelToken cancel;
};
absl::StatusOr<std::string> ValueToJson(const Value& value, const JsonOptions& options);

}  // namespace muster::internal
