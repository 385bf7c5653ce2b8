// Muster's types to and from the messages of muster/proto/. A Read function reads the message in
// the reader's current field, and gives a placeholder if the reader has failed. A Write function
// writes the fields of a message.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "muster/base/limits.h"
#include "muster/base/support/lru_cache.h"
#include "muster/serialization/support/reader.h"
#include "muster/serialization/support/writer.h"
#include "muster/serialization/wire.h"

namespace muster::internal {

// Fails the reader, or the writer, if `depth` is beyond Limits::max_nesting.
template <typename Stream>
bool CheckNesting(Stream& stream, int depth, std::string_view what) {
  const int64_t most = GetLimits().max_nesting;
  if (depth > most) stream.Refuse("the ", what, " nests more than ", most, " deep (max-nesting)");
  return stream.ok();
}

// Types. An empty message is no type.
std::optional<Type> ReadType(Reader& in);
void WriteType(Writer& out, const Type& type);
Placement ReadPlacement(Reader& in);
void WritePlacement(Writer& out, Placement placement);

// A federated type whose member may be unknown.
struct FederatedForm {
  Placement placement = Placement::kServer;
  bool all_equal = false;
  std::optional<Type> member;
};
FederatedForm ReadFederatedForm(Reader& in);
void WriteFederatedForm(Writer& out, const FederatedForm& form);

// Tensors.
DType ReadValueDType(Reader& in);
PartialShape ReadShapeProto(Reader& in);
void WriteShapeProto(Writer& out, const PartialShape& shape);
Tensor ReadTensorProto(Reader& in);
void WriteTensorProto(Writer& out, const Tensor& tensor);

// A value may travel in parts: its message, and then the contents of its large tensors. Those are
// `later_parts`, which the tensors borrow. Without them, WriteArray keeps all in the message.
Tensor ReadArray(Reader& in, std::span<const SharedBytes> later_parts = {});
void WriteArray(Writer& out, const Tensor& tensor, std::vector<SharedBytes>* later_parts = nullptr);
void WriteArrayAsList(Writer& out, const Tensor& tensor);

// A google.protobuf.Any that must hold the message `type_name`, such as "tensorflow.GraphDef".
void ReadPacked(Reader& in, std::string_view type_name, absl::FunctionRef<void()> read);
void WritePacked(Writer& out, std::string_view type_name, absl::FunctionRef<void()> write);

Graph ReadGraph(Reader& in);
void WriteGraph(Writer& out, const Graph& graph);

Computation ReadComputation(Reader& in);
void WriteComputation(Writer& out, const Computation& computation);

// Computations by the digest of their bytes, which spares parsing one that is sent again.
class ComputationCache {
 public:
  explicit ComputationCache(size_t capacity_bytes)
      : capacity_(capacity_bytes), parsed_(capacity_bytes) {}
  Computation Read(Reader& in);

 private:
  const size_t capacity_;
  LruCache<Digest, Computation> parsed_;
};

// The encodings on which versions of TFF differ. kBoth writes TFF's two side by side; a sequence
// that cannot be listed then fails only the readers of lists.
enum class TensorForm : uint8_t { kArray, kTensorProto, kBoth };
enum class SequenceForm : uint8_t { kProgram, kDatasetGraph, kElements, kBoth };

struct ValueReading {
  std::span<const SharedBytes> later_parts;
  ComputationCache* cache = nullptr;
  // TFF lets a literal computation stand for a tensor.
  bool literals_are_tensors = false;

  // Set to the forms that were met.
  std::optional<TensorForm> tensors;
  std::optional<SequenceForm> sequences;
};
Value ReadValue(Reader& in, ValueReading& reading);

struct ValueWriting {
  TensorForm tensors = TensorForm::kArray;
  SequenceForm sequences = SequenceForm::kProgram;
  bool names = true;
  // Needed for the forms of sequences that list elements.
  std::function<absl::StatusOr<std::vector<Value>>(const Sequence&)> list_elements;
  std::vector<SharedBytes>* later_parts = nullptr;
};
ValueWriting WritingFor(Dialect dialect);
void WriteValue(Writer& out, const Value& value, const ValueWriting& writing);

// A value of any size, in Muster's own dialect. Part 0 is its message.
absl::StatusOr<std::vector<Rope>> EncodeInParts(const Value& value);
absl::StatusOr<Value> DecodeFromParts(std::span<const SharedBytes> parts);

// Whole messages, with any exception turned into a status.
absl::StatusOr<Rope> Encode(absl::FunctionRef<void(Writer&)> write);
absl::StatusOr<std::string> EncodeFlat(absl::FunctionRef<void(Writer&)> write);

template <typename Read>
auto Decode(std::span<const std::string_view> pieces, Read read)
    -> absl::StatusOr<std::invoke_result_t<Read, Reader&>> try {
  Reader in(pieces);
  return in.Finish(read(in));
} catch (...) {
  return StatusFromCurrentException();
}
template <typename Read>
auto Decode(std::string_view message, Read read) {
  return Decode(std::span(&message, 1), std::move(read));
}

}  // namespace muster::internal
