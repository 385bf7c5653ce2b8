#include <cmath>
#include <utility>

#include "absl/strings/escaping.h"
#include "muster/executors/context.h"
#include "muster/tools/internal/json_output.h"
#include "muster/tools/internal/json_value.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

bool IsUtf8(std::string_view text) try {
  std::ignore = OutputJson(text).dump();
  return true;
} catch (const OutputJson::type_error&) {
  return false;
}

template <typename T>
OutputJson ScalarToJson(const T& scalar) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (IsUtf8(scalar)) return scalar;
    return {{"base64", absl::Base64Escape(scalar)}};
  } else if constexpr (kIsComplex<T>) {
    return {{"real", ScalarToJson(scalar.real())}, {"imag", ScalarToJson(scalar.imag())}};
  } else if constexpr (kIsNarrowFloat<T>) {
    return ScalarToJson(static_cast<float>(scalar));
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(scalar)) return "NaN";
    if (std::isinf(scalar)) return scalar > 0 ? "Infinity" : "-Infinity";
    return JsonNumber(scalar);
  } else {
    return scalar;
  }
}

absl::Status WriteTensor(const Tensor& tensor, OutputJson& out) {
  if (tensor.rank() == 0) {
    return Dispatch(kAllElements, tensor.dtype(),
                    [&]<typename T>() { out = ScalarToJson(tensor.scalar<T>()); });
  }
  out = OutputJson::array();
  for (int64_t i = 0; i < tensor.dim(0); ++i) {
    MUSTER_RETURN_IF_ERROR(WriteTensor(tensor.Row(i), out.emplace_back()));
  }
  return absl::OkStatus();
}

// The array as an object, if each of its elements has a name that can be a key.
OutputJson WithKeys(OutputJson array, const Names& names) {
  for (size_t i = 0; i < array.size(); ++i) {
    if (names[i].empty() || !IsUtf8(names[i])) return array;
  }
  if (array.empty()) return array;
  // Adding keys through the object would search all the earlier ones each time.
  OutputJson::object_t fields;
  fields.reserve(array.size());
  for (size_t i = 0; i < array.size(); ++i) fields.emplace_back(names[i], std::move(array[i]));
  return fields;
}

absl::Status Write(const Value& value, const JsonOptions& options, OutputJson& out) {
  const auto write_array = [&](std::span<const Value> parts) {
    out = OutputJson::array();
    for (const Value& part : parts)
      MUSTER_RETURN_IF_ERROR(Write(part, options, out.emplace_back()));
    return absl::OkStatus();
  };
  if (value.is_tensor()) return WriteTensor(value.tensor(), out);
  if (value.is_federated()) {
    return value.all_equal() ? Write(value.member(), options, out) : write_array(value.members());
  }
  if (value.is_tuple()) {
    MUSTER_RETURN_IF_ERROR(write_array(value.elements()));
    out = WithKeys(std::move(out), value.names());
    return absl::OkStatus();
  }
  if (value.is_computation()) {
    return InvalidArgument("the result holds a computation, which JSON cannot show");
  }
  MUSTER_ASSIGN_OR_RETURN(
      const std::vector<Value> elements,
      ReadSequence(value.sequence(), options.max_elements + 1, options.cancel, options.engine));
  if (std::ssize(elements) <= options.max_elements) return write_array(elements);
  return ResourceExhausted("a sequence has more than ", options.max_elements,
                           " elements; --max-elements raises that limit");
}

}  // namespace

absl::StatusOr<std::string> ValueToJson(const Value& value, const JsonOptions& options) {
  OutputJson json;
  MUSTER_RETURN_IF_ERROR(Write(value, options, json));
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
}

}  // namespace muster::internal
