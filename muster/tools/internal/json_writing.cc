#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "muster/executors/context.h"
#include "muster/tools/internal/json_value.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

std::optional<std::string> AsJsonString(std::string_view text) try {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true);
} catch (const nlohmann::json::type_error&) {
  return std::nullopt;  // It is not UTF-8.
}

template <typename T>
std::string ScalarToJson(const T& scalar) {
  if constexpr (std::is_same_v<T, std::string>) {
    std::optional<std::string> text = AsJsonString(scalar);
    return text ? *std::move(text) : Concat(R"({"base64":")", absl::Base64Escape(scalar), "\"}");
  } else if constexpr (kIsComplex<T>) {
    return Concat(R"({"real":)", ScalarToJson(scalar.real()), R"(,"imag":)",
                  ScalarToJson(scalar.imag()), "}");
  } else if constexpr (kIsNarrowFloat<T>) {
    return ScalarToJson(static_cast<float>(scalar));
  } else {
    if (std::isnan(scalar)) return R"("NaN")";
    if (std::isinf(scalar)) return scalar > T() ? R"("Infinity")" : R"("-Infinity")";
    return Concat(scalar);
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonOptions& options) : options_(options) {}

  absl::Status Write(const Value& value) {
    switch (value.kind()) {
      case Value::Kind::kTensor:
        return WriteTensor(value.tensor());
      case Value::Kind::kTuple:
        return WriteTuple(value);
      case Value::Kind::kSequence:
        return WriteSequence(value.sequence());
      case Value::Kind::kFederated:
        return value.all_equal() ? Write(value.member()) : WriteArray(value.members());
      case Value::Kind::kComputation:
        break;
    }
    return InvalidArgument("the result holds a computation, which JSON cannot show");
  }

  std::string text() && { return std::move(text_); }

 private:
  absl::Status WriteTensor(const Tensor& tensor) {
    if (tensor.rank() == 0) {
      return Dispatch(kAllElements, tensor.dtype(),
                      [&]<typename T>() { text_ += ScalarToJson(tensor.scalar<T>()); });
    }
    text_ += '[';
    for (int64_t i = 0; i < tensor.dim(0); ++i) {
      if (i > 0) text_ += ',';
      MUSTER_RETURN_IF_ERROR(WriteTensor(tensor.Row(i)));
    }
    text_ += ']';
    return absl::OkStatus();
  }

  // With a key for each, it is an object.
  absl::Status WriteArray(std::span<const Value> values, std::span<const std::string> keys = {}) {
    text_ += keys.empty() ? '[' : '{';
    for (size_t i = 0; i < values.size(); ++i) {
      if (i > 0) text_ += ',';
      if (!keys.empty()) text_ += keys[i] + ':';
      MUSTER_RETURN_IF_ERROR(Write(values[i]));
    }
    text_ += keys.empty() ? ']' : '}';
    return absl::OkStatus();
  }

  absl::Status WriteTuple(const Value& tuple) {
    std::vector<std::string> keys;
    for (size_t i = 0; i < tuple.elements().size(); ++i) {
      std::optional<std::string> key = AsJsonString(tuple.names()[i]);
      if (!key || tuple.names()[i].empty()) return WriteArray(tuple.elements());
      keys.push_back(*std::move(key));
    }
    return WriteArray(tuple.elements(), keys);
  }

  absl::Status WriteSequence(const Sequence& sequence) {
    MUSTER_ASSIGN_OR_RETURN(
        const std::vector<Value> elements,
        ReadSequence(sequence, options_.max_elements + 1, options_.cancel, options_.engine));
    if (std::ssize(elements) <= options_.max_elements) return WriteArray(elements);
    return ResourceExhausted("a sequence has more than ", options_.max_elements,
                             " elements; --max-elements raises that limit");
  }

  const JsonOptions& options_;
  std::string text_;
};

}  // namespace

absl::StatusOr<std::string> ValueToJson(const Value& value, const JsonOptions& options) {
  JsonWriter writer(options);
  MUSTER_RETURN_IF_ERROR(writer.Write(value));
  return std::move(writer).text();
}

}  // namespace muster::internal
