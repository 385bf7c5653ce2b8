// The types of values and computations.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/digest.h"
#include "muster/types/dtype.h"
#include "muster/types/shape.h"

namespace muster {

// The most that Limits::max_nesting may be. Everything that reads a type, a value or a computation
// from outside refuses one that nests deeper than that limit, which bounds every recursion.
inline constexpr int kMaxNesting = 256;

enum class Placement : uint8_t { kServer, kClients };

// "SERVER" or "CLIENTS".
std::string_view ToString(Placement placement);

// The names of a tuple's elements. Immutable, and shared between copies.
class Names {
 public:
  // No element has a name.
  Names() = default;
  // An empty string leaves its element unnamed.
  Names(std::vector<std::string> names);
  Names(std::initializer_list<std::string> names) : Names(std::vector(names)) {}

  // Whether any element has a name.
  bool any() const { return names_ != nullptr; }

  // Empty for an unnamed element.
  std::string_view operator[](size_t index) const {
    return names_ && index < names_->size() ? std::string_view((*names_)[index]) : "";
  }

  std::optional<size_t> Find(std::string_view name) const;

 private:
  std::shared_ptr<const std::vector<std::string>> names_;
};

// Immutable, cheap to copy, and safe to share between threads. An accessor may be called only on
// the kinds that its comment names.
class Type {
 public:
  enum class Kind : uint8_t { kTensor, kTuple, kSequence, kFunction, kFederated, kPlacement };

  // The empty tuple.
  Type();

  static Type Tensor(DType dtype, PartialShape shape = {});
  static Type Tuple(std::vector<Type> elements, Names names = {});
  static Type Sequence(Type element);
  static Type Function(std::optional<Type> parameter, Type result);
  static Type Federated(Type member, Placement placement, bool all_equal);
  static Type AtServer(Type member);   // member@SERVER
  static Type AtClients(Type member);  // {member}@CLIENTS
  static Type OfPlacements();          // placement

  // Reads what ToString writes; spaces between the parts are ignored. Fails with INVALID_ARGUMENT,
  // naming the position, and for a type that Validate refuses.
  static absl::StatusOr<Type> Parse(std::string_view text);

  Kind kind() const;
  bool is_tensor() const { return kind() == Kind::kTensor; }
  bool is_tuple() const { return kind() == Kind::kTuple; }
  bool is_sequence() const { return kind() == Kind::kSequence; }
  bool is_function() const { return kind() == Kind::kFunction; }
  bool is_federated() const { return kind() == Kind::kFederated; }

  // Tensors.
  DType dtype() const;
  const PartialShape& shape() const;
  // Tuples.
  std::span<const Type> elements() const;
  const Names& names() const;
  // Sequences.
  const Type& element() const;
  // Functions. The parameter is null if there is none.
  const Type* parameter() const;
  const Type& result() const;
  // Federated types.
  const Type& member() const;
  Placement placement() const;
  bool all_equal() const;

  // Whether this type, or any inside it, is of that kind.
  bool Contains(Kind kind) const;

  // The types that are not tuples, depth first in declared order.
  std::vector<Type> Leaves() const;

  // Fails with INVALID_ARGUMENT for a sequence of anything but tensors and tuples, a federated
  // function or federated type, a repeated name, or nesting beyond Limits::max_nesting.
  absl::Status Validate() const;

  // Whether a value of type `source` may stand where this type is expected. Sizes may become
  // unknown, names may be gained, and all-equal may be forgotten; never the reverse.
  bool IsAssignableFrom(const Type& source) const;

  // As in "<a=int32[3],b=int64*>", "( -> int32)" or "{float32[?]}@CLIENTS".
  std::string ToString() const;

  const Digest& digest() const;
  friend bool operator==(const Type& a, const Type& b) { return a.digest() == b.digest(); }

 private:
  struct Node;
  explicit Type(Node node);
  std::shared_ptr<const Node> node_;
};

}  // namespace muster
