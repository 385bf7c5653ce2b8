#include <cmath>
#include <complex>
#include <cstring>
#include <fstream>
#include <limits>
#include <sstream>
#include <utility>

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "muster/base/status.h"
#include "muster/serialization/convert.h"
#include "muster/tools/internal/json_value.h"

namespace muster::internal {
namespace {

using Json = nlohmann::json;

absl::Status Mismatch(const Json& json, const Type& type) {
  if (json.is_primitive()) {
    return InvalidArgument("expected a value of type ", type, ", but got ", Quote(json.dump()));
  }
  return InvalidArgument("expected a value of type ", type, ", but got an ", json.type_name(),
                         " of length ", json.size());
}

std::optional<double> ToReal(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (json == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (json == "Infinity") return std::numeric_limits<double>::infinity();
  if (json == "-Infinity") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

// Nothing for a number too large for the dtype.
template <typename T>
std::optional<T> ToFloat(const Json& json) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  const std::optional<double> real = ToReal(json);
  if (!real) return std::nullopt;
  const T rounded(static_cast<Wide>(*real));
  if (std::isfinite(*real) && std::isinf(static_cast<Wide>(rounded))) return std::nullopt;
  return rounded;
}

template <typename T>
std::optional<std::complex<T>> ToComplex(const Json& json) {
  const bool pair = json.size() == 2 && json.contains("real") && json.contains("imag");
  const std::optional<T> real = ToFloat<T>(pair ? json["real"] : json);
  const std::optional<T> imag = pair ? ToFloat<T>(json["imag"]) : T();
  return real && imag ? std::optional(std::complex<T>(*real, *imag)) : std::nullopt;
}

std::optional<std::string> ToText(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  std::string bytes;
  const bool decoded = json.size() == 1 && json.contains("base64") && json["base64"].is_string() &&
                       absl::Base64Unescape(json["base64"].get<std::string>(), &bytes);
  return decoded ? std::optional(bytes) : std::nullopt;
}

template <typename T>
absl::StatusOr<Value> OrMismatch(std::optional<T> scalar, const Json& json) {
  if (!scalar) return Mismatch(json, Type::Tensor(kDTypeOf<T>));
  return Value(*std::move(scalar));
}

absl::StatusOr<Value> ToScalar(const Json& json, const Type& type) {
  const DType dtype = type.dtype();
  if (dtype == DType::kFloat16) return OrMismatch(ToFloat<Float16>(json), json);
  if (dtype == DType::kBFloat16) return OrMismatch(ToFloat<BFloat16>(json), json);
  if (dtype == DType::kFloat32) return OrMismatch(ToFloat<float>(json), json);
  if (dtype == DType::kFloat64) return OrMismatch(ToFloat<double>(json), json);
  if (dtype == DType::kComplex64) return OrMismatch(ToComplex<float>(json), json);
  if (dtype == DType::kComplex128) return OrMismatch(ToComplex<double>(json), json);
  if (dtype == DType::kString) return OrMismatch(ToText(json), json);
  if (dtype == DType::kBool && json.is_boolean()) return Value(json.get<bool>());
  if (dtype == DType::kBool) return Mismatch(json, type);
  if (json.is_number_unsigned()) return ConvertValue(json.get<uint64_t>(), type);
  if (json.is_number_integer()) return ConvertValue(json.get<int64_t>(), type);
  // Beyond 2^53, parsing may already have changed it.
  constexpr double kLargestExact = 0x1p53;
  if (!json.is_number() || std::abs(json.get<double>()) >= kLargestExact)
    return Mismatch(json, type);
  return ConvertValue(json.get<double>(), type);
}

// The shape that the first elements imply. Below an empty array it comes from the type.
Shape ShapeOf(const Json& json, const PartialShape& wanted) {
  Shape shape;
  for (const Json* at = &json; at->is_array() && shape.rank() <= Tensor::kMaxRank; at = &(*at)[0]) {
    shape.push_back(static_cast<int64_t>(at->size()));
    if (!at->empty()) continue;
    while (shape.rank() < wanted.sizes().rank()) {
      shape.push_back(std::max<int64_t>(wanted.sizes()[shape.rank()], 0));
    }
    break;
  }
  return shape;
}

absl::Status Collect(const Json& json, std::span<const int64_t> sizes,
                     std::vector<const Json*>& scalars) {
  if (sizes.empty()) {
    scalars.push_back(&json);
    return absl::OkStatus();
  }
  if (!json.is_array() || std::ssize(json) != sizes[0]) {
    return InvalidArgument("the rows of a tensor differ in length");
  }
  for (const Json& row : json) MUSTER_RETURN_IF_ERROR(Collect(row, sizes.subspan(1), scalars));
  return absl::OkStatus();
}

absl::StatusOr<Value> ToTensor(const Json& json, const Type& type) {
  const Shape shape = ShapeOf(json, type.shape());
  if (!type.shape().Accepts(shape)) {
    return InvalidArgument("expected a value of type ", type, ", but got one of shape ", shape);
  }
  std::vector<const Json*> scalars;
  MUSTER_RETURN_IF_ERROR(Collect(json, shape, scalars));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(type.dtype(), shape));
  const Type scalar_type = Type::Tensor(type.dtype());
  const size_t width = ElementSize(type.dtype());
  for (size_t i = 0; i < scalars.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(const Value scalar, ToScalar(*scalars[i], scalar_type));
    if (type.dtype() == DType::kString) {
      out.mutable_data<std::string>()[i] = scalar.tensor().scalar<std::string>();
    } else {
      std::memcpy(out.mutable_bytes() + i * width, scalar.tensor().bytes(), width);
    }
  }
  return out;
}

absl::StatusOr<Value> ToValue(const Json& json, const Type& type);

absl::StatusOr<Value> ToTuple(const Json& json, const Type& type) {
  if (!json.is_structured() || json.size() != type.elements().size()) return Mismatch(json, type);
  std::vector<Value> elements;
  for (size_t i = 0; i < json.size(); ++i) {
    const std::string name(type.names()[i]);
    if (json.is_object() && (name.empty() || !json.contains(name))) {
      return InvalidArgument("an object for the type ", type, " lacks the key ", Quote(name));
    }
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(),
                            ToValue(json.is_object() ? json[name] : json[i], type.elements()[i]));
  }
  return Value::Tuple(std::move(elements), type.names());
}

absl::StatusOr<Value> ToValue(const Json& json, const Type& type) {
  if (type.is_tensor()) return ToTensor(json, type);
  if (type.is_tuple()) return ToTuple(json, type);
  if (!type.is_sequence() && !type.is_federated()) {
    return InvalidArgument("JSON cannot give a value of type ", type);
  }
  if (type.is_federated() && (type.all_equal() || type.placement() == Placement::kServer)) {
    MUSTER_ASSIGN_OR_RETURN(Value member, ToValue(json, type.member()));
    return type.placement() == Placement::kServer ? Value::AtServer(std::move(member))
                                                  : Value::AtAllClients(std::move(member));
  }
  if (!json.is_array()) return Mismatch(json, type);
  const Type& inner = type.is_sequence() ? type.element() : type.member();
  std::vector<Value> parts;
  for (const Json& part : json) {
    MUSTER_ASSIGN_OR_RETURN(parts.emplace_back(), ToValue(part, inner));
  }
  if (type.is_federated()) return Value::AtClients(std::move(parts), inner);
  return Sequence::FromElements(inner, parts);
}

}  // namespace

absl::StatusOr<std::string> ExpandJsonArgument(const std::string& text) {
  if (!text.starts_with('@')) return text;
  const std::ifstream file(text.substr(1), std::ios::binary);
  std::ostringstream content;
  if (!(content << file.rdbuf())) return InvalidArgument("cannot read ", Quote(text.substr(1)));
  return std::move(content).str();
}

absl::StatusOr<Value> ValueFromJson(std::string_view json, const Type& type) try {
  return ToValue(Json::parse(json), type);
} catch (const Json::exception& error) {
  const std::string_view why = error.what();
  return InvalidArgument("the JSON is not valid: ", why.substr(why.find(' ') + 1, 200));
}

}  // namespace muster::internal
