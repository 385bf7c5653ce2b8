#include <limits>
#include <utility>

#include "muster/base/support/counters.h"
#include "muster/proto/value.fields.h"
#include "muster/serialization/support/codec.h"
#include "muster/values/support/shared_constants.h"

namespace muster::internal {
namespace {

void ShareConstants(std::vector<Node>& nodes) {
  for (Node& node : nodes) {
    for (auto& [name, attr] : node.attrs) {
      if (const auto* const tensor = attr.As<Tensor>()) attr = ShareConstant(*tensor);
    }
  }
}

Graph WithSharedConstants(const Graph& graph) {
  std::vector<Node> nodes = graph.nodes();
  std::vector<GraphFunction> functions = graph.functions();
  ShareConstants(nodes);
  for (GraphFunction& function : functions) ShareConstants(function.nodes);
  return Graph(std::move(nodes), std::move(functions), graph.producer());
}

using Wire = v1::Computation;
using WireBinding = Wire::Binding;
using C = Computation;

constexpr std::string_view kGraphTypeName = "tensorflow.GraphDef";

std::optional<Binding> ReadBinding(Reader& in, int depth);

Binding Required(Reader& in, std::optional<Binding> binding) {
  if (!binding) in.Refuse("a graph lacks a binding");
  return std::move(binding).value_or(Binding());
}

std::optional<Binding> ReadSequenceBinding(Reader& in) {
  std::optional<Binding> binding;
  for (const int field : in.Fields()) {
    if (field == WireBinding::Sequence::kVariantTensorNameFieldNumber) {
      binding = Binding{Binding::Kind::kSequence, in.Text()};
    } else if (field == WireBinding::Sequence::kGraphDefTensorNameFieldNumber) {
      binding = Binding{Binding::Kind::kSerializedSequence, in.Text()};
    }
  }
  return binding;
}

std::optional<Binding> ReadBinding(Reader& in, int depth) {
  std::optional<Binding> binding;
  if (!CheckNesting(in, depth, "binding")) return binding;
  for (const int field : in.Fields()) {
    if (field == WireBinding::kTupleFieldNumber) {
      binding = Binding();
      in.Each(WireBinding::Tuple::kElementFieldNumber,
              [&] { binding->elements.push_back(Required(in, ReadBinding(in, depth + 1))); });
    } else if (field == WireBinding::kTensorFieldNumber) {
      binding = {Binding::Kind::kTensor, in.TextOf(WireBinding::Tensor::kTensorNameFieldNumber)};
    } else if (field == WireBinding::kSequenceFieldNumber) {
      binding = Required(in, ReadSequenceBinding(in));
    }
  }
  return binding;
}

void WriteBinding(Writer& out, const Binding& binding, int depth) {
  if (!CheckNesting(out, depth, "binding")) return;
  const auto write_name = [&](int kind, int field) {
    out.Message(kind, [&] { out.Text(field, binding.tensor); });
  };
  switch (binding.kind) {
    case Binding::Kind::kTuple:
      return out.Message(WireBinding::kTupleFieldNumber, [&] {
        for (const Binding& element : binding.elements) {
          out.Message(WireBinding::Tuple::kElementFieldNumber,
                      [&] { WriteBinding(out, element, depth + 1); });
        }
      });
    case Binding::Kind::kTensor:
      return write_name(WireBinding::kTensorFieldNumber,
                        WireBinding::Tensor::kTensorNameFieldNumber);
    case Binding::Kind::kSequence:
      return write_name(WireBinding::kSequenceFieldNumber,
                        WireBinding::Sequence::kVariantTensorNameFieldNumber);
    case Binding::Kind::kSerializedSequence:
      return write_name(WireBinding::kSequenceFieldNumber,
                        WireBinding::Sequence::kGraphDefTensorNameFieldNumber);
  }
}

// Reads one node of a computation, which lies `depth` deep.
class NodeReader {
 public:
  NodeReader(Reader& in, int depth) : in_(in), depth_(depth) {}

  Computation Read() {
    std::optional<Type> type;
    std::optional<C::Form> form;
    CheckNesting(in_, depth_, "computation");
    for (const int field : in_.Fields()) {
      if (field == Wire::kTypeFieldNumber) {
        type = ReadType(in_);
      } else if (std::optional<C::Form> found = ReadForm(field)) {
        form = std::move(found);
      }
    }
    if (!form) in_.Refuse("a computation is empty, or of an unknown kind");
    if (!in_.ok()) return C(C::Tuple());
    return std::visit([&](auto& node) { return C(std::move(node), std::move(type)); }, *form);
  }

 private:
  std::optional<C::Form> ReadForm(int field) {
    switch (field) {
      case Wire::kLeafFieldNumber:
        return Leaf();
      case Wire::kIntrinsicFieldNumber:
        return C::Intrinsic{in_.TextOf(Wire::Intrinsic::kUriFieldNumber)};
      case Wire::kLambdaFieldNumber:
        return Lambda();
      case Wire::kBlockFieldNumber:
        return Block();
      case Wire::kReferenceFieldNumber:
        return C::Reference{in_.TextOf(Wire::Reference::kNameFieldNumber)};
      case Wire::kCallFieldNumber:
        return Call();
      case Wire::kTupleFieldNumber:
        return Tuple();
      case Wire::kSelectionFieldNumber:
        return Selection();
      case Wire::kDataFieldNumber:
        return Data();
      case Wire::kPlacementFieldNumber:
        return C::PlacementLiteral{ReadPlacement(in_)};
      case Wire::kLiteralFieldNumber:
        return Literal();
      case Wire::kXlaFieldNumber:
        in_.Fail(Unimplemented("XLA computations are not supported"));
        return std::nullopt;
      default:
        return std::nullopt;
    }
  }

  Computation Child() { return NodeReader(in_, depth_ + 1).Read(); }

  Computation Present(std::optional<Computation> child, std::string_view what) {
    if (child) return *std::move(child);
    in_.Refuse("a computation lacks ", what);
    return C(C::Tuple());
  }

  C::Leaf Leaf() {
    C::Leaf leaf{Graph()};
    std::optional<Binding> result;
    for (const int field : in_.Fields()) {
      if (field == Wire::Leaf::kGraphDefFieldNumber) {
        ReadPacked(in_, kGraphTypeName, [&] { leaf.graph = WithSharedConstants(ReadGraph(in_)); });
      }
      if (field == Wire::Leaf::kParameterFieldNumber) leaf.parameter = ReadBinding(in_, 1);
      if (field == Wire::Leaf::kResultFieldNumber) result = ReadBinding(in_, 1);
      if (field == Wire::Leaf::kInitializeOpFieldNumber) leaf.initializer = in_.Text();
    }
    leaf.result = Required(in_, std::move(result));
    return leaf;
  }

  C::Lambda Lambda() {
    std::string parameter;
    std::optional<Computation> result;
    for (const int field : in_.Fields()) {
      if (field == Wire::Lambda::kParameterNameFieldNumber) parameter = in_.Text();
      if (field == Wire::Lambda::kResultFieldNumber) result = Child();
    }
    return {std::move(parameter), Present(std::move(result), "a lambda's result")};
  }

  C::Block::Local Named() {
    std::string name;
    std::optional<Computation> value;
    for (const int field : in_.Fields()) {
      if (field == Wire::Named::kNameFieldNumber) name = in_.Text();
      if (field == Wire::Named::kValueFieldNumber) value = Child();
    }
    return {std::move(name), Present(std::move(value), "the value of a local or an element")};
  }

  C::Block Block() {
    std::vector<C::Block::Local> locals;
    std::optional<Computation> result;
    for (const int field : in_.Fields()) {
      if (field == Wire::Block::kLocalFieldNumber) locals.push_back(Named());
      if (field == Wire::Block::kResultFieldNumber) result = Child();
    }
    return {std::move(locals), Present(std::move(result), "a block's result")};
  }

  C::Call Call() {
    std::optional<Computation> function;
    std::optional<Computation> argument;
    for (const int field : in_.Fields()) {
      if (field == Wire::Call::kFunctionFieldNumber) function = Child();
      if (field == Wire::Call::kArgumentFieldNumber && in_.Size() > 0) argument = Child();
    }
    return {Present(std::move(function), "a call's function"), std::move(argument)};
  }

  C::Tuple Tuple() {
    std::vector<Computation> elements;
    std::vector<std::string> names;
    in_.Each(Wire::Tuple::kElementFieldNumber, [&] {
      C::Block::Local element = Named();
      names.push_back(std::move(element.name));
      elements.push_back(std::move(element.value));
    });
    return {std::move(elements), std::move(names)};
  }

  C::Selection Selection() {
    std::optional<Computation> source;
    std::string name;
    int64_t index = 0;
    for (const int field : in_.Fields()) {
      if (field == Wire::Selection::kSourceFieldNumber) source = Child();
      if (field == Wire::Selection::kNameFieldNumber) name = in_.Text();
      if (field == Wire::Selection::kIndexFieldNumber) index = in_.Signed();
    }
    if (index < 0) in_.Refuse("a selection has the negative index ", index);
    C::Selection selection{Present(std::move(source), "a selection's source"),
                           static_cast<size_t>(index)};
    if (name.empty()) return selection;
    const std::optional<size_t> found = selection.source.type().value_or(Type()).names().Find(name);
    if (!found) in_.Refuse("the type of a selection's source has no element ", Quote(name));
    selection.index = found.value_or(0);
    return selection;
  }

  C::Data Data() {
    C::Data data;
    for (const int field : in_.Fields()) {
      if (field == Wire::Data::kUriFieldNumber) data.uri = in_.Text();
      if (field != Wire::Data::kContentFieldNumber) continue;
      for (const int part : in_.Fields()) {
        if (part == v1::Packed::kTypeUrlFieldNumber) data.content_type = in_.Text();
        if (part == v1::Packed::kValueFieldNumber) data.content = in_.Text();
      }
    }
    return data;
  }

  C::Literal Literal() {
    C::Literal literal;
    in_.Each(Wire::Literal::kValueFieldNumber, [&] { literal.value = ReadArray(in_); });
    if (!literal.value.valid()) in_.Refuse("a literal lacks its value");
    return {ShareConstant(std::move(literal.value))};
  }

  Reader& in_;
  const int depth_;
};

// A visitor that writes a computation's form.
class FormWriter {
 public:
  explicit FormWriter(Writer& out) : out_(out) {}

  void operator()(const C::Leaf& leaf) {
    out_.Message(Wire::kLeafFieldNumber, [&] {
      out_.Message(Wire::Leaf::kGraphDefFieldNumber, [&] {
        WritePacked(out_, kGraphTypeName, [&] { WriteGraph(out_, leaf.graph); });
      });
      if (leaf.parameter) {
        out_.Message(Wire::Leaf::kParameterFieldNumber,
                     [&] { WriteBinding(out_, *leaf.parameter, 1); });
      }
      out_.Message(Wire::Leaf::kResultFieldNumber, [&] { WriteBinding(out_, leaf.result, 1); });
      out_.TextUnlessEmpty(Wire::Leaf::kInitializeOpFieldNumber, leaf.initializer);
    });
  }
  void operator()(const C::Intrinsic& intrinsic) {
    out_.Message(Wire::kIntrinsicFieldNumber,
                 [&] { out_.Text(Wire::Intrinsic::kUriFieldNumber, intrinsic.uri); });
  }
  void operator()(const C::Lambda& lambda) {
    out_.Message(Wire::kLambdaFieldNumber, [&] {
      out_.TextUnlessEmpty(Wire::Lambda::kParameterNameFieldNumber, lambda.parameter);
      Child(Wire::Lambda::kResultFieldNumber, lambda.result);
    });
  }
  void operator()(const C::Block& block) {
    out_.Message(Wire::kBlockFieldNumber, [&] {
      for (const auto& local : block.locals) {
        Named(Wire::Block::kLocalFieldNumber, local.name, local.value);
      }
      Child(Wire::Block::kResultFieldNumber, block.result);
    });
  }
  void operator()(const C::Reference& reference) {
    out_.Message(Wire::kReferenceFieldNumber,
                 [&] { out_.Text(Wire::Reference::kNameFieldNumber, reference.name); });
  }
  void operator()(const C::Call& call) {
    out_.Message(Wire::kCallFieldNumber, [&] {
      Child(Wire::Call::kFunctionFieldNumber, call.function);
      if (call.argument) Child(Wire::Call::kArgumentFieldNumber, *call.argument);
    });
  }
  void operator()(const C::Tuple& tuple) {
    out_.Message(Wire::kTupleFieldNumber, [&] {
      for (size_t i = 0; i < tuple.elements.size(); ++i) {
        Named(Wire::Tuple::kElementFieldNumber, tuple.names[i], tuple.elements[i]);
      }
    });
  }
  void operator()(const C::Selection& selection) {
    if (selection.index > std::numeric_limits<int32_t>::max()) {
      out_.Refuse("the selection index ", selection.index, " is too large to serialize");
    }
    out_.Message(Wire::kSelectionFieldNumber, [&] {
      Child(Wire::Selection::kSourceFieldNumber, selection.source);
      out_.Number(Wire::Selection::kIndexFieldNumber, selection.index);
    });
  }
  void operator()(const C::Literal& literal) {
    out_.Message(Wire::kLiteralFieldNumber, [&] {
      out_.Message(Wire::Literal::kValueFieldNumber,
                   [&] { WriteArrayAsList(out_, literal.value); });
    });
  }
  void operator()(const C::Data& data) {
    out_.Message(Wire::kDataFieldNumber, [&] {
      out_.TextUnlessEmpty(Wire::Data::kUriFieldNumber, data.uri);
      if (data.content_type.empty() && data.content.empty()) return;
      out_.Message(Wire::Data::kContentFieldNumber, [&] {
        out_.Text(v1::Packed::kTypeUrlFieldNumber, data.content_type);
        out_.Text(v1::Packed::kValueFieldNumber, data.content);
      });
    });
  }
  void operator()(const C::PlacementLiteral& literal) {
    out_.Message(Wire::kPlacementFieldNumber, [&] { WritePlacement(out_, literal.placement); });
  }

 private:
  void Child(int field, const Computation& child) {
    out_.Message(field, [&] { WriteComputation(out_, child); });
  }
  void Named(int field, std::string_view name, const Computation& value) {
    out_.Message(field, [&] {
      out_.TextUnlessEmpty(Wire::Named::kNameFieldNumber, name);
      Child(Wire::Named::kValueFieldNumber, value);
    });
  }

  Writer& out_;
};

}  // namespace

Computation ReadComputation(Reader& in) { return NodeReader(in, 1).Read(); }

void WriteComputation(Writer& out, const Computation& computation) {
  if (!CheckNesting(out, computation.depth(), "computation")) return;
  if (const std::optional<Type>& type = computation.type()) {
    out.Message(Wire::kTypeFieldNumber, [&] { WriteType(out, *type); });
  }
  std::visit(FormWriter(out), computation.form());
}

Computation ComputationCache::Read(Reader& in) {
  // A small one, such as one client's data reference, is parsed as fast as it is looked up.
  constexpr size_t kFewestBytesCached = 128;
  if (in.Size() < kFewestBytesCached || in.Size() > capacity_) return ReadComputation(in);
  const SharedBytes message = in.AlignedBytes();
  const Digest digest = Digest::Of(message.bytes);
  std::optional<Computation> found = parsed_.Find(digest);
  counters.computations.Count(found.has_value());
  if (found) return *std::move(found);
  Reader inner(message.bytes);
  inner.Expand(in.expanded());  // The two share one allowance.
  Computation computation = ReadComputation(inner);
  in.Fail(inner.status());
  in.Expand(inner.expanded() - in.expanded());
  const size_t cost = computation.MemorySize() + message.bytes.size();
  if (in.ok() && cost <= capacity_) parsed_.Insert(digest, computation, cost);
  return computation;
}

}  // namespace muster::internal
