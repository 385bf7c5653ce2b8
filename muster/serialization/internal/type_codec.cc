#include <utility>

#include "muster/proto/value.fields.h"
#include "muster/serialization/support/codec.h"

namespace muster::internal {
namespace {

using Wire = v1::Type;

std::optional<Type> ReadOptional(Reader& in, int depth);

Type Required(Reader& in, std::optional<Type> type, std::string_view what) {
  if (!type) in.Refuse("a type lacks its ", what);
  return std::move(type).value_or(Type());
}

Type ReadFunction(Reader& in, int depth) {
  std::optional<Type> parameter;
  std::optional<Type> result;
  for (const int field : in.Fields()) {
    if (field == Wire::Function::kParameterFieldNumber) parameter = ReadOptional(in, depth + 1);
    if (field == Wire::Function::kResultFieldNumber) result = ReadOptional(in, depth + 1);
  }
  return Type::Function(std::move(parameter), Required(in, std::move(result), "result"));
}

Type ReadTuple(Reader& in, int depth) {
  std::vector<Type> elements;
  std::vector<std::string> names;
  in.Each(Wire::Tuple::kElementFieldNumber, [&] {
    std::optional<Type> element;
    names.emplace_back();
    for (const int field : in.Fields()) {
      if (field == Wire::Tuple::Element::kNameFieldNumber) names.back() = in.Text();
      if (field == Wire::Tuple::Element::kValueFieldNumber) element = ReadOptional(in, depth + 1);
    }
    elements.push_back(Required(in, std::move(element), "element"));
  });
  return Type::Tuple(std::move(elements), std::move(names));
}

Type ReadSequence(Reader& in, int depth) {
  std::optional<Type> element;
  in.Each(Wire::Sequence::kElementFieldNumber, [&] { element = ReadOptional(in, depth + 1); });
  return Type::Sequence(Required(in, std::move(element), "element"));
}

Type ReadTensor(Reader& in) {
  DType dtype = DType::kInvalid;
  std::vector<int64_t> sizes;
  bool unknown_rank = false;
  for (const int field : in.Fields()) {
    if (field == Wire::Tensor::kDtypeFieldNumber) dtype = ReadValueDType(in);
    if (field == Wire::Tensor::kDimsFieldNumber) in.AppendVarints(sizes);
    if (field == Wire::Tensor::kUnknownRankFieldNumber) unknown_rank = in.Bool();
  }
  if (dtype == DType::kInvalid) in.Refuse("a tensor type lacks its dtype");
  return Type::Tensor(dtype, unknown_rank ? PartialShape::UnknownRank() : Shape(sizes));
}

FederatedForm ReadFederated(Reader& in, int depth) {
  FederatedForm form;
  bool placed = false;
  for (const int field : in.Fields()) {
    if (field == Wire::Federated::kAllEqualFieldNumber) form.all_equal = in.Bool();
    if (field == Wire::Federated::kMemberFieldNumber) form.member = ReadOptional(in, depth + 1);
    if (field != Wire::Federated::kPlacementFieldNumber) continue;
    in.Each(Wire::Federated::Where::kValueFieldNumber, [&] {
      form.placement = ReadPlacement(in);
      placed = true;
    });
  }
  if (!placed) in.Refuse("a federated type lacks its placement");
  return form;
}

std::optional<Type> ReadOptional(Reader& in, int depth) {
  std::optional<Type> type;
  if (!CheckNesting(in, depth, "type")) return type;
  for (const int field : in.Fields()) {
    if (field == Wire::kFunctionFieldNumber) type = ReadFunction(in, depth);
    if (field == Wire::kTupleFieldNumber) type = ReadTuple(in, depth);
    if (field == Wire::kSequenceFieldNumber) type = ReadSequence(in, depth);
    if (field == Wire::kTensorFieldNumber) type = ReadTensor(in);
    if (field == Wire::kPlacementFieldNumber) type = Type::OfPlacements();
    if (field == Wire::kFederatedFieldNumber) {
      FederatedForm form = ReadFederated(in, depth);
      type = Type::Federated(Required(in, std::move(form.member), "member"), form.placement,
                             form.all_equal);
    }
  }
  return type;
}

void Write(Writer& out, const Type& type, int depth);

void WriteChild(Writer& out, int field, const Type& child, int depth) {
  out.Message(field, [&] { Write(out, child, depth + 1); });
}

void WriteFederated(Writer& out, const FederatedForm& form, int depth) {
  out.Message(Wire::Federated::kPlacementFieldNumber, [&] {
    out.Message(Wire::Federated::Where::kValueFieldNumber,
                [&] { WritePlacement(out, form.placement); });
  });
  if (form.all_equal) out.Number(Wire::Federated::kAllEqualFieldNumber, 1);
  if (form.member) WriteChild(out, Wire::Federated::kMemberFieldNumber, *form.member, depth);
}

void WriteElements(Writer& out, const Type& tuple, int depth) {
  for (size_t i = 0; i < tuple.elements().size(); ++i) {
    out.Message(Wire::Tuple::kElementFieldNumber, [&] {
      out.TextUnlessEmpty(Wire::Tuple::Element::kNameFieldNumber, tuple.names()[i]);
      WriteChild(out, Wire::Tuple::Element::kValueFieldNumber, tuple.elements()[i], depth);
    });
  }
}

void Write(Writer& out, const Type& type, int depth) {
  if (!CheckNesting(out, depth, "type")) return;
  switch (type.kind()) {
    case Type::Kind::kTensor:
      return out.Message(Wire::kTensorFieldNumber, [&] {
        out.Number(Wire::Tensor::kDtypeFieldNumber, static_cast<uint64_t>(type.dtype()));
        out.PackedNumbers(Wire::Tensor::kDimsFieldNumber, type.shape().sizes());
        if (!type.shape().has_rank()) out.Number(Wire::Tensor::kUnknownRankFieldNumber, 1);
      });
    case Type::Kind::kTuple:
      return out.Message(Wire::kTupleFieldNumber, [&] { WriteElements(out, type, depth); });
    case Type::Kind::kSequence:
      return out.Message(Wire::kSequenceFieldNumber, [&] {
        WriteChild(out, Wire::Sequence::kElementFieldNumber, type.element(), depth);
      });
    case Type::Kind::kFunction:
      return out.Message(Wire::kFunctionFieldNumber, [&] {
        if (const Type* parameter = type.parameter()) {
          WriteChild(out, Wire::Function::kParameterFieldNumber, *parameter, depth);
        }
        WriteChild(out, Wire::Function::kResultFieldNumber, type.result(), depth);
      });
    case Type::Kind::kFederated:
      return out.Message(Wire::kFederatedFieldNumber, [&] {
        WriteFederated(out, {type.placement(), type.all_equal(), type.member()}, depth);
      });
    case Type::Kind::kPlacement:
      return out.Message(Wire::kPlacementFieldNumber, [] {});
  }
}

}  // namespace

std::optional<Type> ReadType(Reader& in) {
  std::optional<Type> type = ReadOptional(in, 1);
  if (type && in.ok()) in.Fail(type->Validate());
  return type;
}

void WriteType(Writer& out, const Type& type) { Write(out, type, 1); }

FederatedForm ReadFederatedForm(Reader& in) {
  FederatedForm form = ReadFederated(in, 1);
  if (form.member && in.ok()) in.Fail(form.member->Validate());
  return form;
}

void WriteFederatedForm(Writer& out, const FederatedForm& form) { WriteFederated(out, form, 1); }

Placement ReadPlacement(Reader& in) {
  const std::string uri = in.TextOf(v1::Placement::kUriFieldNumber);
  if (uri == "clients") return Placement::kClients;
  if (uri != "server") in.Refuse("unknown placement ", Quote(uri));
  return Placement::kServer;
}

void WritePlacement(Writer& out, Placement placement) {
  out.Text(v1::Placement::kUriFieldNumber, placement == Placement::kServer ? "server" : "clients");
}

}  // namespace muster::internal
