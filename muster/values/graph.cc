#include "muster/values/graph.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <type_traits>

#include "muster/values/support/graph_digest.h"

namespace muster {
namespace {

template <typename T>
std::shared_ptr<const Attr::Variant> Share(T value) {
  return std::make_shared<const Attr::Variant>(std::in_place_type<T>, std::move(value));
}

void AddAttr(const Attr& attr, Digester& digester) {
  digester.AddNumber(attr.value().index());
  std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, float>) {
          digester.AddNumber(std::bit_cast<uint32_t>(value));
        } else if constexpr (std::is_same_v<T, std::string>) {
          digester.AddText(value);
        } else if constexpr (std::is_same_v<T, PartialShape>) {
          digester.AddNumber(value.has_rank() ? value.sizes().size() + 1 : 0);
          for (const int64_t size : value.sizes()) digester.AddNumber(size);
        } else if constexpr (std::is_same_v<T, Tensor>) {
          digester.AddDigest(value.ComputeDigest(HashFunction::kSha256));
        } else if constexpr (std::is_same_v<T, FunctionName>) {
          digester.AddText(value.name);
        } else if constexpr (std::is_same_v<T, std::vector<Attr>>) {
          digester.AddNumber(value.size());
          for (const Attr& item : value) AddAttr(item, digester);
        } else {
          digester.AddNumber(static_cast<uint64_t>(value));
        }
      },
      attr.value());
}

void AddTexts(const std::vector<std::string>& texts, Digester& digester) {
  digester.AddNumber(texts.size());
  for (const std::string& text : texts) digester.AddText(text);
}

void AddNodes(const std::vector<Node>& nodes, Digester& digester) {
  digester.AddNumber(nodes.size());
  for (const Node& node : nodes) {
    digester.AddText(node.name).AddText(node.op).AddText(node.device);
    AddTexts(node.inputs, digester);
    internal::AddToDigest(node.attrs, digester);
  }
}

size_t AttrMemory(const Attr& attr) {
  size_t total = sizeof(Attr::Variant) + 100;  // With its name and its place in the map.
  if (const auto* tensor = attr.As<Tensor>()) total += tensor->MemorySize();
  if (const auto* text = attr.As<std::string>()) total += text->size();
  if (const auto* list = attr.As<std::vector<Attr>>()) {
    for (const Attr& item : *list) total += AttrMemory(item);
  }
  return total;
}

size_t NodesMemory(const std::vector<Node>& nodes) {
  size_t total = 0;
  for (const Node& node : nodes) {
    total += sizeof(Node) + node.name.size();
    for (const std::string& input : node.inputs) total += sizeof(std::string) + input.size();
    for (const auto& [name, attr] : node.attrs) total += AttrMemory(attr);
  }
  return total;
}

}  // namespace

void internal::AddToDigest(const Attrs& attrs, Digester& digester) {
  digester.AddNumber(attrs.size());
  for (const auto& [name, attr] : attrs) AddAttr(attr, digester.AddText(name));
}

void internal::AddToDigest(const GraphFunction& function, Digester& digester) {
  digester.AddText(function.name).AddNumber(function.stateful ? 1 : 0);
  digester.AddNumber(function.parameters.size()).AddNumber(function.results.size());
  for (const auto& parameter : function.parameters) {
    digester.AddText(parameter.name).AddNumber(static_cast<uint64_t>(parameter.dtype));
  }
  for (const auto& result : function.results) {
    digester.AddText(result.name).AddNumber(static_cast<uint64_t>(result.dtype));
    digester.AddText(result.source);
  }
  AddNodes(function.nodes, digester);
  AddTexts(function.effects, digester);
  AddToDigest(function.attrs, digester);
}

Attr::Attr() : Attr(std::vector<Attr>()) {}
Attr::Attr(int64_t value) : value_(Share(value)) {}
Attr::Attr(int value) : Attr(int64_t{value}) {}
Attr::Attr(float value) : value_(Share(value)) {}
Attr::Attr(bool value) : value_(Share(value)) {}
Attr::Attr(std::string value) : value_(Share(std::move(value))) {}
Attr::Attr(const char* value) : Attr(std::string(value)) {}
Attr::Attr(DType value) : value_(Share(value)) {}
Attr::Attr(PartialShape value) : value_(Share(std::move(value))) {}
Attr::Attr(Tensor value) : value_(Share(std::move(value))) {}
Attr::Attr(FunctionName value) : value_(Share(std::move(value))) {}
Attr::Attr(std::vector<Attr> list) : value_(Share(std::move(list))) {}

struct Graph::Content {
  std::vector<Node> nodes;
  std::vector<GraphFunction> functions;
  int producer = 0;
  std::map<std::string_view, const GraphFunction*> by_name;
  size_t memory_size = 0;
  // Made when first needed. A client's dataset arrives as a graph that holds all its examples, and
  // nothing asks for that graph's digest.
  mutable std::once_flag digested;
  mutable Digest digest;
};

Graph::Graph(std::vector<Node> nodes, std::vector<GraphFunction> functions, int producer) {
  const auto content = std::make_shared<Content>();
  content->nodes = std::move(nodes);
  content->functions = std::move(functions);
  content->producer = producer;

  content->memory_size = sizeof(Content) + NodesMemory(content->nodes);
  for (const GraphFunction& function : content->functions) {
    content->by_name.emplace(function.name, &function);
    content->memory_size += sizeof(GraphFunction) + NodesMemory(function.nodes);
  }
  content_ = content;
}

const std::vector<Node>& Graph::nodes() const { return content_->nodes; }
const std::vector<GraphFunction>& Graph::functions() const { return content_->functions; }
int Graph::producer() const { return content_->producer; }
size_t Graph::MemorySize() const { return content_->memory_size; }

const Digest& Graph::digest() const {
  std::call_once(content_->digested, [this] {
    Digester digester;
    AddNodes(nodes(), digester.AddNumber(producer()));
    for (const GraphFunction& function : functions()) internal::AddToDigest(function, digester);
    content_->digest = digester.Finish();
  });
  return content_->digest;
}

const GraphFunction* Graph::FindFunction(std::string_view name) const {
  const auto found = content_->by_name.find(name);
  return found == content_->by_name.end() ? nullptr : found->second;
}

}  // namespace muster
