// Constants that hold variants, as TensorFlow writes the ragged and sparse tensors of a dataset.
#pragma once

#include <vector>

#include "muster/serialization/support/reader.h"
#include "muster/serialization/support/writer.h"
#include "muster/values/graph.h"

namespace muster::internal {

// Variants as they are on the wire. ParseTensor's kernel knows what is inside them.
struct EncodedVariants final : Object {
  explicit EncodedVariants(Tensor messages) : messages(std::move(messages)) {}
  Tensor messages;  // Strings: a VariantTensorDataProto for each variant.
};

// As ReadTensorProto, but gives variants as a tensor that holds EncodedVariants.
Tensor ReadTensorOrVariants(Reader& in);

// The fields of a TensorProto.
void WriteVariants(Writer& out, const EncodedVariants& variants);

// Makes each constant that holds EncodedVariants a ParseTensor of a string. TensorFlow runs that
// too, and a string can be hashed, bound and sent like any other data.
void ParseVariantConstants(Reader& in, std::vector<Node>& nodes, bool in_function);

}  // namespace muster::internal
