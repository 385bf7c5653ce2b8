#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/proto/value.fields.h"
#include "muster/serialization/support/codec.h"

namespace muster::internal {
namespace {

using Wire = v1::Value;
using Leaves = std::vector<Tensor>;

constexpr std::string_view kTensorTypeName = "tensorflow.TensorProto";

// Takes the leaves that `type` needs from the front of `leaves`, which has enough.
Value Unflatten(const Type& type, std::span<Tensor>& leaves) {
  if (!type.is_tuple()) return std::move(std::exchange(leaves, leaves.subspan(1)).front());
  std::vector<Value> elements;
  for (const Type& element : type.elements()) elements.push_back(Unflatten(element, leaves));
  return Value::Tuple(std::move(elements), type.names());
}

// TFF's worker lists a sequence's elements without their type.
absl::StatusOr<Type> GuessElementType(const std::vector<Leaves>& listed) {
  if (listed.empty()) return InvalidArgument("a sequence has neither elements nor an element type");
  std::vector<Value> elements;
  for (const Leaves& leaves : listed) {
    elements.push_back(leaves.size() == 1 ? Value(leaves[0])
                                          : Value::Tuple({leaves.begin(), leaves.end()}));
  }
  MUSTER_ASSIGN_OR_RETURN(const Type common, Value::AtClients(std::move(elements)).GetType());
  return common.member();
}

absl::StatusOr<Sequence> FromListed(std::vector<Leaves> listed, std::optional<Type> type) {
  if (!type) {
    MUSTER_ASSIGN_OR_RETURN(type, GuessElementType(listed));
  }
  const size_t leaf_count = type->Leaves().size();
  std::vector<Value> elements;
  for (Leaves& leaves : listed) {
    if (leaves.size() != leaf_count) {
      return InvalidArgument("an element of type ", *type, " came as ", leaves.size(), " tensors");
    }
    std::span<Tensor> rest = leaves;
    elements.push_back(Unflatten(*type, rest));
  }
  return Sequence::FromElements(*type, elements);
}

class ValueReader {
 public:
  ValueReader(Reader& in, ValueReading& reading) : in_(in), reading_(reading) {}

  Value Read(int depth) {
    std::optional<Value> value;
    CheckNesting(in_, depth, "value");
    for (const int field : in_.Fields()) {
      if (field == Wire::kTensorFieldNumber) value = ReadPackedTensor();
      if (field == Wire::kArrayFieldNumber) value = ReadTensor();
      if (field == Wire::kComputationFieldNumber) value = ReadProgram();
      if (field == Wire::kTupleFieldNumber) value = ReadTuple(depth);
      if (field == Wire::kSequenceFieldNumber) value = ReadSequence();
      if (field == Wire::kFederatedFieldNumber) value = ReadFederated(depth);
    }
    if (!value) in_.Refuse("a value is empty, or of an unknown kind");
    return in_.ok() ? *std::move(value) : Value();
  }

 private:
  Tensor ReadTensor() {
    reading_.tensors = TensorForm::kArray;
    return ReadArray(in_, reading_.later_parts);
  }

  Tensor ReadPackedTensor() {
    reading_.tensors = TensorForm::kTensorProto;
    Tensor tensor;
    ReadPacked(in_, kTensorTypeName, [&] { tensor = ReadTensorProto(in_); });
    if (ElementSize(tensor.dtype()) == 0) in_.Refuse("a packed tensor is empty, or a resource");
    return tensor;
  }

  Value ReadProgram() {
    Computation read = reading_.cache != nullptr ? reading_.cache->Read(in_) : ReadComputation(in_);
    const auto* const literal = read.As<Computation::Literal>();
    if (literal != nullptr && reading_.literals_are_tensors) return literal->value;
    return read;
  }

  Value ReadTuple(int depth) {
    std::vector<Value> elements;
    std::vector<std::string> names;
    in_.Each(Wire::Tuple::kElementFieldNumber, [&] {
      std::optional<Value> element;
      names.emplace_back();
      for (const int field : in_.Fields()) {
        if (field == Wire::Tuple::Element::kNameFieldNumber) names.back() = in_.Text();
        if (field == Wire::Tuple::Element::kValueFieldNumber) element = Read(depth + 1);
      }
      if (!element) in_.Refuse("an element of a tuple lacks its value");
      elements.push_back(std::move(element).value_or(Value()));
    });
    return Value::Tuple(std::move(elements), std::move(names));
  }

  void ReadSequenceProgram(std::optional<Graph>& graph, Leaves& bound) {
    for (const int field : in_.Fields()) {
      if (field == Wire::Sequence::Program::kGraphFieldNumber) graph = ReadGraph(in_);
      if (field == Wire::Sequence::Program::kBoundFieldNumber) bound.push_back(ReadTensor());
    }
    if (!graph) in_.Refuse("a sequence's program lacks its graph");
  }

  Value ReadSequence() {
    std::optional<Type> type;
    std::optional<Graph> dataset;
    std::optional<Graph> program;
    Leaves bound;
    std::vector<Leaves> listed;
    for (const int field : in_.Fields()) {
      if (field == Wire::Sequence::kElementTypeFieldNumber) type = ReadType(in_);
      if (field == Wire::Sequence::kDatasetGraphFieldNumber) dataset = ReadGraph(in_);
      if (field == Wire::Sequence::kProgramFieldNumber) ReadSequenceProgram(program, bound);
      if (field == Wire::Sequence::kElementFieldNumber) {
        Leaves& leaves = listed.emplace_back();
        in_.Each(Wire::Sequence::Element::kFlatValueFieldNumber,
                 [&] { leaves.push_back(ReadTensor()); });
      }
      if (field == Wire::Sequence::kZippedSavedModelFieldNumber) {
        in_.Fail(Unimplemented("sequences in zipped SavedModels are not supported"));
      }
    }
    if (type && in_.ok()) in_.Fail(Type::Sequence(*type).Validate());
    if (!in_.ok()) return {};
    if (program) return Sequence(Shared(*program), std::move(bound), std::move(type));
    reading_.sequences = dataset ? SequenceForm::kDatasetGraph : SequenceForm::kElements;
    absl::StatusOr<Sequence> sequence =
        dataset ? Sequence::FromDatasetGraph(*dataset, type) : FromListed(std::move(listed), type);
    in_.Fail(sequence.status());
    if (!sequence.ok()) return {};
    return Sequence(Shared(sequence->graph()), sequence->bound(), sequence->element_type());
  }

  // Clients whose sequences differ only in their data keep one graph between them.
  const Graph& Shared(const Graph& graph) {
    return graphs_.try_emplace(graph.digest(), graph).first->second;
  }

  Value ReadFederated(int depth) {
    std::optional<FederatedForm> form;
    std::vector<Value> members;
    for (const int field : in_.Fields()) {
      if (field == Wire::Federated::kTypeFieldNumber) form = ReadFederatedForm(in_);
      if (field == Wire::Federated::kValueFieldNumber) members.push_back(Read(depth + 1));
    }
    if (!form) {
      in_.Refuse("a federated value lacks its placement");
    } else if (form->all_equal && members.size() == 1) {
      return form->placement == Placement::kServer ? Value::AtServer(std::move(members[0]))
                                                   : Value::AtAllClients(std::move(members[0]));
    } else if (form->all_equal) {
      in_.Refuse("an all-equal value needs exactly one member, but has ", members.size());
    } else if (form->placement == Placement::kServer) {
      in_.Refuse("a value at the server must be all-equal");
    } else {
      return Value::AtClients(std::move(members), std::move(form->member));
    }
    return {};
  }

  Reader& in_;
  ValueReading& reading_;
  absl::flat_hash_map<Digest, Graph> graphs_;
};

class ValueWriter {
 public:
  ValueWriter(Writer& out, const ValueWriting& writing) : out_(out), writing_(writing) {}

  void Write(const Value& value) {
    switch (value.kind()) {
      case Value::Kind::kTensor:
        if (writing_.tensors != TensorForm::kArray) WritePackedTensor(value.tensor());
        if (writing_.tensors == TensorForm::kTensorProto) return;
        return WriteTensor(Wire::kArrayFieldNumber, value.tensor());
      case Value::Kind::kComputation:
        return out_.Message(Wire::kComputationFieldNumber,
                            [&] { WriteComputation(out_, value.computation()); });
      case Value::Kind::kTuple:
        return out_.Message(Wire::kTupleFieldNumber, [&] { WriteTuple(value); });
      case Value::Kind::kSequence:
        return out_.Message(Wire::kSequenceFieldNumber, [&] { WriteSequence(value.sequence()); });
      case Value::Kind::kFederated:
        return out_.Message(Wire::kFederatedFieldNumber, [&] { WriteFederated(value); });
    }
  }

 private:
  void WriteTensor(int field, const Tensor& tensor) {
    out_.Message(field, [&] { WriteArray(out_, tensor, writing_.later_parts); });
  }

  void WritePackedTensor(const Tensor& tensor) {
    out_.Message(Wire::kTensorFieldNumber, [&] {
      WritePacked(out_, kTensorTypeName, [&] { WriteTensorProto(out_, tensor); });
    });
  }

  void WriteTuple(const Value& tuple) {
    for (size_t i = 0; i < tuple.elements().size(); ++i) {
      out_.Message(Wire::Tuple::kElementFieldNumber, [&] {
        if (writing_.names) {
          out_.TextUnlessEmpty(Wire::Tuple::Element::kNameFieldNumber, tuple.names()[i]);
        }
        out_.Message(Wire::Tuple::Element::kValueFieldNumber, [&] { Write(tuple[i]); });
      });
    }
  }

  void WriteLeaves(const Value& value) {
    if (value.is_tensor()) {
      return WriteTensor(Wire::Sequence::Element::kFlatValueFieldNumber, value.tensor());
    }
    for (const Value& element : value.elements()) WriteLeaves(element);
  }

  void WriteElements(const Sequence& sequence) {
    const absl::StatusOr<std::vector<Value>> elements = writing_.list_elements(sequence);
    if (writing_.sequences == SequenceForm::kElements) out_.Fail(elements.status());
    // An element without its tensors fails a reader of lists, which would take none for empty.
    if (!elements.ok()) return out_.Message(Wire::Sequence::kElementFieldNumber, [] {});
    for (const Value& element : *elements) {
      out_.Message(Wire::Sequence::kElementFieldNumber, [&] { WriteLeaves(element); });
    }
  }

  void WriteSequence(const Sequence& sequence) {
    if (const std::optional<Type>& type = sequence.element_type()) {
      out_.Message(Wire::Sequence::kElementTypeFieldNumber, [&] { WriteType(out_, *type); });
    }
    if (writing_.sequences == SequenceForm::kProgram) return WriteProgram(sequence);
    if (writing_.sequences != SequenceForm::kElements) {
      out_.Message(Wire::Sequence::kDatasetGraphFieldNumber,
                   [&] { WriteGraph(out_, sequence.ToDatasetGraph()); });
    }
    if (writing_.sequences != SequenceForm::kDatasetGraph) WriteElements(sequence);
  }

  void WriteProgram(const Sequence& sequence) {
    out_.Message(Wire::Sequence::kProgramFieldNumber, [&] {
      out_.Message(Wire::Sequence::Program::kGraphFieldNumber,
                   [&] { WriteGraph(out_, sequence.graph()); });
      for (const Tensor& tensor : sequence.bound()) {
        WriteTensor(Wire::Sequence::Program::kBoundFieldNumber, tensor);
      }
    });
  }

  void WriteFederated(const Value& value) {
    FederatedForm form{value.placement(), value.all_equal()};
    // Members carry their own types, which TFF then completes from the type that it expects.
    if (value.members().empty()) {
      if (const absl::StatusOr<Type> type = value.GetType(); type.ok())
        form.member = type->member();
    }
    out_.Message(Wire::Federated::kTypeFieldNumber, [&] { WriteFederatedForm(out_, form); });
    for (const Value& member : value.members()) {
      out_.Message(Wire::Federated::kValueFieldNumber, [&] { Write(member); });
    }
  }

  Writer& out_;
  const ValueWriting& writing_;
};

}  // namespace

Value ReadValue(Reader& in, ValueReading& reading) { return ValueReader(in, reading).Read(1); }

ValueWriting WritingFor(Dialect dialect) {
  return {dialect == Dialect::kTff85 ? TensorForm::kTensorProto : TensorForm::kArray,
          dialect == Dialect::kMuster ? SequenceForm::kProgram : SequenceForm::kDatasetGraph};
}

void WriteValue(Writer& out, const Value& value, const ValueWriting& writing) {
  if (CheckNesting(out, value.depth(), "value")) ValueWriter(out, writing).Write(value);
}

absl::StatusOr<std::vector<Rope>> EncodeInParts(const Value& value) {
  std::vector<SharedBytes> later;
  std::vector<Rope> parts(1);
  MUSTER_ASSIGN_OR_RETURN(
      parts[0], Encode([&](Writer& out) { WriteValue(out, value, {.later_parts = &later}); }));
  for (SharedBytes& part : later) parts.push_back({std::move(part)});
  return parts;
}

absl::StatusOr<Value> DecodeFromParts(std::span<const SharedBytes> parts) {
  if (parts.empty()) return InvalidArgument("a value has no parts");
  ValueReading reading{.later_parts = parts.subspan(1)};
  return Decode(parts[0].bytes, [&](Reader& in) { return ReadValue(in, reading); });
}

}  // namespace muster::internal
