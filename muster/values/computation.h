// Programs: a small functional language whose leaves are graphs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "muster/base/digest.h"
#include "muster/types/type.h"
#include "muster/values/graph.h"
#include "muster/values/tensor.h"

namespace muster {
namespace internal {
template <typename T, typename Variant>
inline constexpr bool kIsAlternative = false;
template <typename T, typename... Ts>
inline constexpr bool kIsAlternative<T, std::variant<Ts...>> = (std::is_same_v<T, Ts> || ...);
template <typename T, typename Variant>
concept AlternativeOf = kIsAlternative<T, Variant>;
}  // namespace internal

// Ties a graph's tensors to the parts of its argument or result, by position.
struct Binding {
  enum class Kind : uint8_t {
    kTuple,
    kTensor,
    kSequence,            // A variant tensor that holds a dataset.
    kSerializedSequence,  // A string tensor that holds a serialized dataset graph.
  };

  Kind kind = Kind::kTuple;
  std::string tensor;  // "node:index", unless this is a tuple.
  std::vector<Binding> elements;
};

// A tree of the forms below. Immutable, cheap to copy, and safe to share between threads. The
// builder makes well-typed ones; making one here checks nothing.
class Computation {
 public:
  struct Leaf;
  struct Intrinsic;
  struct Lambda;
  struct Block;
  struct Reference;
  struct Call;
  struct Tuple;
  struct Selection;
  struct Literal;
  struct Data;
  struct PlacementLiteral;
  using Form = std::variant<Leaf, Intrinsic, Lambda, Block, Reference, Call, Tuple, Selection,
                            Literal, Data, PlacementLiteral>;

  // As in Computation(Computation::Reference{"x"}, type).
  template <internal::AlternativeOf<Form> T>
  explicit Computation(T form, std::optional<Type> type = std::nullopt)
      : content_(Summarize(std::move(form), std::move(type))) {}

  const Form& form() const;

  // The form if it is a T; otherwise null.
  template <typename T>
  const T* As() const;

  // TFF leaves out the types of some nodes, so nothing at run time may depend on having one.
  const std::optional<Type>& type() const;

  // A hash of the whole tree, with its types.
  const Digest& digest() const;

  // 1 for a node without children.
  int depth() const;

  // The names that it refers to and does not bind, sorted.
  const std::vector<std::string>& free_names() const;

  // About how much memory the tree holds.
  size_t MemorySize() const;

  // On one line, as in "(x -> federated_sum(x[0]))".
  std::string ToString() const;

  friend bool operator==(const Computation& a, const Computation& b) {
    return a.digest() == b.digest();
  }

 private:
  struct Content;
  static std::shared_ptr<const Content> Summarize(Form form, std::optional<Type> type);
  std::shared_ptr<const Content> content_;
};

// A function that runs a graph.
struct Computation::Leaf {
  Graph graph;
  std::optional<Binding> parameter;
  Binding result;
  // If not empty, the node that runs first on each call, with the same argument.
  std::string initializer;
};

// A built-in function, such as "federated_sum".
struct Computation::Intrinsic {
  std::string uri;
};

struct Computation::Lambda {
  std::string parameter;  // Empty if it takes no argument.
  Computation result;
};

// Locals bind in order, and may shadow.
struct Computation::Block {
  struct Local {
    std::string name;
    Computation value;
  };
  std::vector<Local> locals;
  Computation result;
};

struct Computation::Reference {
  std::string name;
};

struct Computation::Call {
  Computation function;
  std::optional<Computation> argument;
};

struct Computation::Tuple {
  std::vector<Computation> elements;
  Names names;
};

struct Computation::Selection {
  Computation source;
  size_t index = 0;
};

struct Computation::Literal {
  Tensor value;
};

// Stands for a value that the worker finds for itself: by a URI, or by a message of the
// application's own.
struct Computation::Data {
  std::string uri;
  std::string content_type;
  std::string content;
};

struct Computation::PlacementLiteral {
  Placement placement = Placement::kServer;
};

template <typename T>
const T* Computation::As() const {
  return std::get_if<T>(&form());
}

}  // namespace muster
