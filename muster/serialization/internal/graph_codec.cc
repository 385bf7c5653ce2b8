#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "muster/base/support/overloaded.h"
#include "muster/proto/graph.fields.h"
#include "muster/serialization/support/codec.h"
#include "muster/serialization/support/variant_constants.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

using AttrValue = v1::AttrValue;
using FunctionDef = v1::FunctionDef;
using GraphDef = v1::GraphDef;
using NodeDef = v1::NodeDef;
using Signature = FunctionDef::Signature;
using TextMap = std::map<std::string, std::string>;

// The fields of every map's entries.
constexpr int kKey = 1;
constexpr int kValue = 2;

// A dtype that Muster lacks keeps its number, so that only a node that runs is refused for it.
DType ToDType(Reader& in, int64_t number) {
  constexpr int64_t kReference = 100;
  if (number < 0 || number >= 2 * kReference) in.Refuse("unknown dtype number ", number);
  return in.ok() ? static_cast<DType>(number % kReference) : DType::kInvalid;
}

void AppendFloats(Reader& in, std::vector<Attr>& items) {
  std::string bytes;
  in.AppendFixed(sizeof(float), bytes);
  for (size_t at = 0; at + sizeof(float) <= bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, bytes.data() + at, sizeof(value));
    items.emplace_back(value);
  }
}

// An AttrValue and its List number their fields alike, but for `func`.
void AppendItems(Reader& in, int field, int func_field, std::vector<Attr>& items) {
  if (field == AttrValue::kSFieldNumber) items.emplace_back(in.Text());
  if (field == AttrValue::kFFieldNumber) AppendFloats(in, items);
  if (field == AttrValue::kShapeFieldNumber) items.emplace_back(ReadShapeProto(in));
  if (field == AttrValue::kTensorFieldNumber) items.emplace_back(ReadTensorOrVariants(in));
  if (field == func_field) {
    items.emplace_back(FunctionName{in.TextOf(v1::FunctionName::kNameFieldNumber)});
  }
  if (field != AttrValue::kIFieldNumber && field != AttrValue::kBFieldNumber &&
      field != AttrValue::kTypeFieldNumber) {
    return;
  }
  std::vector<int64_t> numbers;
  in.AppendVarints(numbers);
  for (const int64_t number : numbers) {
    if (field == AttrValue::kIFieldNumber) items.emplace_back(number);
    if (field == AttrValue::kBFieldNumber) items.emplace_back(number != 0);
    if (field == AttrValue::kTypeFieldNumber) items.emplace_back(ToDType(in, number));
  }
}

// Adds the attribute's value to `values`, unless the message is empty.
void AppendAttr(Reader& in, std::vector<Attr>& values) {
  for (const int field : in.Fields()) {
    if (field == AttrValue::kListFieldNumber) {
      std::vector<Attr> items;
      for (const int kind : in.Fields()) {
        AppendItems(in, kind, AttrValue::List::kFuncFieldNumber, items);
      }
      values.emplace_back(std::move(items));
    } else if (field == AttrValue::kPlaceholderFieldNumber) {
      in.Fail(Unimplemented("functions with attribute placeholders are not supported"));
    } else {
      AppendItems(in, field, AttrValue::kFuncFieldNumber, values);
    }
  }
}

void ReadAttrEntry(Reader& in, Attrs& attrs) {
  std::string name;
  std::vector<Attr> values;
  for (const int field : in.Fields()) {
    if (field == kKey) name = in.Text();
    if (field == kValue) AppendAttr(in, values);
  }
  attrs.insert_or_assign(std::move(name), values.empty() ? Attr() : std::move(values.back()));
}

void ReadTextEntry(Reader& in, TextMap& map) {
  std::string key;
  std::string value;
  for (const int field : in.Fields()) {
    if (field == kKey) key = in.Text();
    if (field == kValue) value = in.Text();
  }
  map[std::move(key)] = std::move(value);
}

Node ReadNode(Reader& in) {
  Node node;
  for (const int field : in.Fields()) {
    if (field == NodeDef::kNameFieldNumber) node.name = in.Text();
    if (field == NodeDef::kOpFieldNumber) node.op = in.Text();
    if (field == NodeDef::kInputFieldNumber) node.inputs.push_back(in.Text());
    if (field == NodeDef::kDeviceFieldNumber) node.device = in.Text();
    if (field == NodeDef::kAttrFieldNumber) ReadAttrEntry(in, node.attrs);
  }
  if (!in.ok() && !node.name.empty()) in.AnnotateFailure(Concat("node ", Quote(node.name)));
  return node;
}

template <typename Argument>
void ReadArgument(Reader& in, Argument& argument) {
  for (const int field : in.Fields()) {
    if (field == FunctionDef::Argument::kNameFieldNumber) argument.name = in.Text();
    if (field == FunctionDef::Argument::kTypeFieldNumber) argument.dtype = ToDType(in, in.Signed());
  }
}

// Leaves the names of the control outputs in `effects`.
void ReadSignature(Reader& in, GraphFunction& f) {
  for (const int field : in.Fields()) {
    if (field == Signature::kNameFieldNumber) f.name = in.Text();
    if (field == Signature::kInputArgFieldNumber) ReadArgument(in, f.parameters.emplace_back());
    if (field == Signature::kOutputArgFieldNumber) ReadArgument(in, f.results.emplace_back());
    if (field == Signature::kIsStatefulFieldNumber) f.stateful = in.Bool();
    if (field == Signature::kControlOutputFieldNumber) f.effects.push_back(in.Text());
  }
}

GraphFunction ReadFunction(Reader& in) {
  GraphFunction function;
  TextMap sources;
  TextMap effects;
  for (const int field : in.Fields()) {
    if (field == FunctionDef::kSignatureFieldNumber) ReadSignature(in, function);
    if (field == FunctionDef::kNodeDefFieldNumber) function.nodes.push_back(ReadNode(in));
    if (field == FunctionDef::kRetFieldNumber) ReadTextEntry(in, sources);
    if (field == FunctionDef::kAttrFieldNumber) ReadAttrEntry(in, function.attrs);
    if (field == FunctionDef::kControlRetFieldNumber) ReadTextEntry(in, effects);
  }
  ParseVariantConstants(in, function.nodes, /*in_function=*/true);
  for (GraphFunction::Result& result : function.results) result.source = sources[result.name];
  for (std::string& effect : function.effects) {
    if (auto entry = effects.extract(effect)) effect = std::move(entry.mapped());
  }
  for (auto& [name, node] : effects) function.effects.push_back(std::move(node));
  return function;
}

void WriteItem(Writer& out, const Attr& attr, bool in_list) {
  const int func_field =
      in_list ? int{AttrValue::List::kFuncFieldNumber} : int{AttrValue::kFuncFieldNumber};
  std::visit(
      Overloaded{
          [&](int64_t number) { out.Number(AttrValue::kIFieldNumber, number); },
          [&](float number) { out.Float(AttrValue::kFFieldNumber, number); },
          [&](bool flag) { out.Number(AttrValue::kBFieldNumber, flag ? 1 : 0); },
          [&](const std::string& text) { out.Text(AttrValue::kSFieldNumber, text); },
          [&](DType dtype) { out.Number(AttrValue::kTypeFieldNumber, static_cast<int>(dtype)); },
          [&](const PartialShape& shape) {
            out.Message(AttrValue::kShapeFieldNumber, [&] { WriteShapeProto(out, shape); });
          },
          [&](const Tensor& tensor) {
            out.Message(AttrValue::kTensorFieldNumber, [&] { WriteTensorProto(out, tensor); });
          },
          [&](const FunctionName& f) {
            out.Message(func_field, [&] { out.Text(v1::FunctionName::kNameFieldNumber, f.name); });
          },
          [&](const std::vector<Attr>& items) {
            if (in_list) out.Refuse("an attribute that is a list of lists cannot be serialized");
            out.Message(AttrValue::kListFieldNumber, [&] {
              for (const Attr& item : items) WriteItem(out, item, true);
            });
          }},
      attr.value());
}

void WriteAttrs(Writer& out, int field, const Attrs& attrs) {
  for (const auto& entry : attrs) {
    out.Message(field, [&] {
      out.Text(kKey, entry.first);
      out.Message(kValue, [&] { WriteItem(out, entry.second, false); });
    });
  }
}

void WriteTextEntry(Writer& out, int field, std::string_view key, std::string_view value) {
  out.Message(field, [&] {
    out.Text(kKey, key);
    out.Text(kValue, value);
  });
}

// An op of the application's own may refer to an object, such as a function to call. A constant's
// handle is another matter: a dataset graph that was read may hold one, and is written with it.
void RefuseOwnObjects(Writer& out, const Node& node) {
  for (const auto& [name, attr] : node.attrs) {
    const auto* const tensor = attr.As<Tensor>();
    if (tensor == nullptr || tensor->dtype() != DType::kResource || node.op == "Const") continue;
    out.Refuse("the computation has a ", Quote(node.op),
               " step, which runs only in the process that made it, so it cannot be saved or sent "
               "to a worker");
  }
}

void WriteNodes(Writer& out, int field, const std::vector<Node>& nodes) {
  for (const Node& node : nodes) {
    RefuseOwnObjects(out, node);
    out.Message(field, [&] {
      out.Text(NodeDef::kNameFieldNumber, node.name);
      out.Text(NodeDef::kOpFieldNumber, node.op);
      for (const std::string& input : node.inputs) out.Text(NodeDef::kInputFieldNumber, input);
      out.TextUnlessEmpty(NodeDef::kDeviceFieldNumber, node.device);
      WriteAttrs(out, NodeDef::kAttrFieldNumber, node.attrs);
    });
  }
}

template <typename Argument>
void WriteArguments(Writer& out, int field, const std::vector<Argument>& arguments) {
  for (const Argument& argument : arguments) {
    out.Message(field, [&] {
      out.Text(FunctionDef::Argument::kNameFieldNumber, argument.name);
      out.Number(FunctionDef::Argument::kTypeFieldNumber, static_cast<int>(argument.dtype));
    });
  }
}

void WriteFunction(Writer& out, const GraphFunction& function) {
  out.Message(FunctionDef::kSignatureFieldNumber, [&] {
    out.Text(Signature::kNameFieldNumber, function.name);
    WriteArguments(out, Signature::kInputArgFieldNumber, function.parameters);
    WriteArguments(out, Signature::kOutputArgFieldNumber, function.results);
    if (function.stateful) out.Number(Signature::kIsStatefulFieldNumber, 1);
    for (const auto& node : function.effects) out.Text(Signature::kControlOutputFieldNumber, node);
  });
  WriteNodes(out, FunctionDef::kNodeDefFieldNumber, function.nodes);
  TextMap sources;
  for (const GraphFunction::Result& result : function.results) {
    if (sources.emplace(result.name, result.source).first->second != result.source) {
      out.Refuse("function ", Quote(function.name), " has two results named ", Quote(result.name));
    }
    WriteTextEntry(out, FunctionDef::kRetFieldNumber, result.name, result.source);
  }
  WriteAttrs(out, FunctionDef::kAttrFieldNumber, function.attrs);
  for (const std::string& node : function.effects) {
    WriteTextEntry(out, FunctionDef::kControlRetFieldNumber, node, node);
  }
}

}  // namespace

void ParseVariantConstants(Reader& in, std::vector<Node>& nodes, bool in_function) {
  for (size_t i = 0; i < nodes.size() && in.ok(); ++i) {
    Node& node = nodes[i];
    const Tensor* const tensor = node.op == "Const" ? FindAttr<Tensor>(node, "value") : nullptr;
    const auto* const variants = tensor != nullptr ? tensor->object<EncodedVariants>() : nullptr;
    if (variants == nullptr) continue;
    std::string bytes = in.Take(EncodeFlat([&](Writer& out) { WriteVariants(out, *variants); }));
    Node encoded = {.name = node.name + "/encoded_variants", .op = "Const"};
    encoded.attrs = {{"dtype", DType::kString}, {"value", Tensor::Scalar(std::move(bytes))}};
    encoded.inputs = std::exchange(node.inputs, {encoded.name + (in_function ? ":output:0" : "")});
    node.op = "ParseTensor";
    node.attrs = {{"out_type", DType::kVariant}};
    nodes.push_back(std::move(encoded));
  }
}

Graph ReadGraph(Reader& in) {
  std::vector<Node> nodes;
  std::vector<GraphFunction> functions;
  int producer = 0;
  for (const int field : in.Fields()) {
    if (field == GraphDef::kNodeFieldNumber) nodes.push_back(ReadNode(in));
    if (field == GraphDef::kLibraryFieldNumber) {
      in.Each(GraphDef::Library::kFunctionFieldNumber,
              [&] { functions.push_back(ReadFunction(in)); });
    }
    if (field == GraphDef::kVersionsFieldNumber) {
      in.Each(GraphDef::Versions::kProducerFieldNumber,
              [&] { producer = static_cast<int>(in.Signed()); });
    }
  }
  ParseVariantConstants(in, nodes, /*in_function=*/false);
  return in.ok() ? Graph(std::move(nodes), std::move(functions), producer) : Graph();
}

void WriteGraph(Writer& out, const Graph& graph) {
  WriteNodes(out, GraphDef::kNodeFieldNumber, graph.nodes());
  out.Message(GraphDef::kLibraryFieldNumber, [&] {
    for (const GraphFunction& function : graph.functions()) {
      out.Message(GraphDef::Library::kFunctionFieldNumber, [&] { WriteFunction(out, function); });
    }
  });
  out.Message(GraphDef::kVersionsFieldNumber,
              [&] { out.Number(GraphDef::Versions::kProducerFieldNumber, graph.producer()); });
}

}  // namespace muster::internal
