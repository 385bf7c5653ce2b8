#include "muster/serialization/wire.h"

#include "muster/serialization/support/codec.h"

namespace muster {

using internal::Decode;
using internal::EncodeFlat;
using internal::Reader;
using internal::Writer;

absl::StatusOr<Type> ParseTypeProto(std::string_view bytes) {
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Type> type, Decode(bytes, internal::ReadType));
  if (!type) return InvalidArgument("a type is empty, or of an unknown kind");
  return *type;
}

absl::StatusOr<std::string> SerializeTypeProto(const Type& type) {
  return EncodeFlat([&](Writer& out) { WriteType(out, type); });
}

absl::StatusOr<Tensor> ParseTensorProto(std::string_view bytes) {
  return Decode(bytes, internal::ReadTensorProto);
}

absl::StatusOr<std::string> SerializeTensorProto(const Tensor& tensor) {
  return EncodeFlat([&](Writer& out) { WriteTensorProto(out, tensor); });
}

absl::StatusOr<Graph> ParseGraphDef(std::string_view bytes) {
  return Decode(bytes, internal::ReadGraph);
}

absl::StatusOr<std::string> SerializeGraphDef(const Graph& graph) {
  return EncodeFlat([&](Writer& out) { WriteGraph(out, graph); });
}

absl::StatusOr<Computation> ParseComputation(std::string_view bytes) {
  return Decode(bytes, internal::ReadComputation);
}

absl::StatusOr<std::string> SerializeComputation(const Computation& computation) {
  return EncodeFlat([&](Writer& out) { WriteComputation(out, computation); });
}

absl::StatusOr<Value> ParseValue(std::string_view bytes) {
  internal::ValueReading reading;
  return Decode(bytes, [&](Reader& in) { return ReadValue(in, reading); });
}

absl::StatusOr<std::string> SerializeValue(const Value& value, Dialect dialect) {
  return EncodeFlat([&](Writer& out) { WriteValue(out, value, internal::WritingFor(dialect)); });
}

}  // namespace muster
