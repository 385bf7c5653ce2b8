// Dataflow graphs in TensorFlow's vocabulary: its op names, attributes and semantics.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "muster/base/digest.h"
#include "muster/values/tensor.h"

namespace muster {

// Names a function in the graph's library.
struct FunctionName {
  std::string name;
};

// The value of a node's attribute. A list is a vector of attributes.
class Attr {
 public:
  using Variant = std::variant<int64_t, float, bool, std::string, DType, PartialShape, Tensor,
                               FunctionName, std::vector<Attr>>;

  Attr();  // An empty list.
  Attr(int64_t value);
  Attr(int value);
  Attr(float value);
  Attr(bool value);
  Attr(std::string value);
  Attr(const char* value);
  Attr(DType value);
  Attr(PartialShape value);
  Attr(Tensor value);
  Attr(FunctionName value);
  Attr(std::vector<Attr> list);
  template <typename T>
    requires(!std::same_as<T, Attr>)
  Attr(const std::vector<T>& list) : Attr(std::vector<Attr>(list.begin(), list.end())) {}

  const Variant& value() const { return *value_; }

  // The value if it is a T, which is one of Variant's types; otherwise null.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(value_.get());
  }

 private:
  std::shared_ptr<const Variant> value_;
};

using Attrs = std::map<std::string, Attr, std::less<>>;

struct Node {
  std::string name;
  // An op, or a function of the library.
  std::string op;
  // In a graph: "node" or "node:index". In a function: "parameter", or "node:output_name:index".
  // In either, "^node" passes no data, and only makes this node wait for that one.
  std::vector<std::string> inputs;
  // One that is left out has the op's default.
  Attrs attrs;
  std::string device;
};

struct GraphFunction {
  struct Parameter {
    std::string name;
    DType dtype = DType::kInvalid;
  };
  struct Result {
    std::string name;
    DType dtype = DType::kInvalid;
    std::string source;  // Written as a node's input is.
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Result> results;
  std::vector<Node> nodes;
  // The nodes that run on every call, though no result reads them.
  std::vector<std::string> effects;
  Attrs attrs;
  bool stateful = false;
};

// Nodes and a library of functions. Immutable, cheap to copy, and safe to share between threads.
// Nothing is checked until the graph is compiled.
class Graph {
 public:
  // The GraphDef version of TensorFlow 2.14.
  static constexpr int kDefaultProducer = 1575;

  explicit Graph(std::vector<Node> nodes = {}, std::vector<GraphFunction> functions = {},
                 int producer = kDefaultProducer);

  const std::vector<Node>& nodes() const;
  const std::vector<GraphFunction>& functions() const;
  int producer() const;

  // Null if the library has none of that name.
  const GraphFunction* FindFunction(std::string_view name) const;

  // A hash of the whole content.
  const Digest& digest() const;

  // About how much memory the graph holds.
  size_t MemorySize() const;

 private:
  struct Content;
  std::shared_ptr<const Content> content_;
};

}  // namespace muster
