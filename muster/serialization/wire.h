// Types, tensors, graphs, computations and values as the Protobuf messages of muster/proto/, which
// TensorFlow and TensorFlow Federated (TFF) read and write too.
//
// All functions are safe on any thread. A Parse function copies what it keeps. It fails with
// INVALID_ARGUMENT for bytes that are no such message, and with UNIMPLEMENTED for a feature that
// Muster lacks. A Serialize function fails with INVALID_ARGUMENT for what the wire cannot hold,
// such as a resource. Both keep to muster/base/limits.h, and fail with RESOURCE_EXHAUSTED from
// 2 GiB up; files (muster/serialization/file.h) and the remote executor have no such limit.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster {

absl::StatusOr<Type> ParseTypeProto(std::string_view bytes);
absl::StatusOr<std::string> SerializeTypeProto(const Type& type);

absl::StatusOr<Tensor> ParseTensorProto(std::string_view bytes);
absl::StatusOr<std::string> SerializeTensorProto(const Tensor& tensor);

// A reference dtype is read as its base. Debug data, gradients and full types are left out.
absl::StatusOr<Graph> ParseGraphDef(std::string_view bytes);
absl::StatusOr<std::string> SerializeGraphDef(const Graph& graph);

// The message of tff.framework.serialize_computation.
absl::StatusOr<Computation> ParseComputation(std::string_view bytes);
absl::StatusOr<std::string> SerializeComputation(const Computation& computation);

// Who will read a value.
enum class Dialect : uint8_t {
  kMuster,  // Every value comes back equal.
  kTff87,   // TFF 0.86 and 0.87. A sequence becomes a dataset graph that holds its data.
  kTff85,   // TFF 0.85 and earlier: likewise, with tensors as TensorProto.
};

// Reads every dialect, and the sequences of TFF 0.88 and later, which list their elements.
absl::StatusOr<Value> ParseValue(std::string_view bytes);
absl::StatusOr<std::string> SerializeValue(const Value& value, Dialect dialect = Dialect::kMuster);

}  // namespace muster
