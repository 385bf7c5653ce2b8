// What computations take and give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/digest.h"
#include "muster/types/type.h"
#include "muster/values/computation.h"
#include "muster/values/sequence.h"
#include "muster/values/tensor.h"

namespace muster {

// A tensor, a tuple, a sequence, a computation, or members at a placement. Immutable, cheap to
// copy, and safe to share between threads. An accessor that is called on a value of another kind,
// or with an index out of range, stops the program with a message.
class Value {
 public:
  enum class Kind : uint8_t { kTuple, kTensor, kSequence, kComputation, kFederated };

  // The empty tuple.
  Value();
  Value(Tensor tensor);
  Value(Sequence sequence);
  Value(Computation computation);

  // Scalars: Value(10) is an int32, and Value(0.5F) a float32.
  template <TensorElement T>
  Value(T scalar) : Value(Tensor::Scalar(std::move(scalar))) {}
  Value(const char* text) : Value(std::string(text)) {}

  // More names than elements stop the program with a message.
  static Value Tuple(std::vector<Value> elements, Names names = {});
  static Value AtServer(Value member);
  // One member a client. `member_type` keeps the type known even if there are no clients.
  static Value AtClients(std::vector<Value> members,
                         std::optional<Type> member_type = std::nullopt);
  // The same member at every client, however many there are.
  static Value AtAllClients(Value member);

  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Kind kind() const { return static_cast<Kind>(content_.index()); }
  bool is_tuple() const { return kind() == Kind::kTuple; }
  bool is_tensor() const { return kind() == Kind::kTensor; }
  bool is_sequence() const { return kind() == Kind::kSequence; }
  bool is_computation() const { return kind() == Kind::kComputation; }
  bool is_federated() const { return kind() == Kind::kFederated; }

  const Tensor& tensor() const { return Get<Tensor>(Kind::kTensor); }
  const Sequence& sequence() const { return Get<Sequence>(Kind::kSequence); }
  const Computation& computation() const { return Get<Computation>(Kind::kComputation); }

  // Tuples. Find gives null for a name that no element has.
  std::span<const Value> elements() const;
  const Names& names() const;
  const Value& operator[](size_t index) const;
  const Value* Find(std::string_view name) const;

  // Federated values. One that is all-equal, as any at the server is, has exactly one member.
  Placement placement() const;
  bool all_equal() const;
  std::span<const Value> members() const;
  const Value& member() const;  // The first.

  // These give up the value. If it had no other owner then neither has what they return, which lets
  // a computation update it in place. TakeParts gives a tuple's elements or a federated value's
  // members.
  Tensor TakeTensor() &&;
  std::vector<Value> TakeParts() &&;

  // The most exact type. Clients' members may differ in shape. Fails with INVALID_ARGUMENT if they
  // differ in more, or if a part has no type: an untyped computation or sequence, or no members.
  absl::StatusOr<Type> GetType() const;

  // Fails with INVALID_ARGUMENT, naming both types, unless the value can stand where `type` is
  // expected. Parts that have no type pass.
  absl::Status CheckType(const Type& type) const;

  // The value with the element names of `type`, and its element and member types where the value
  // has none. Parts whose structure differs from the type's stay as they are.
  Value WithNamesFrom(const Type& type) &&;

  // 1 for a value without parts.
  int depth() const;

  // Whether it is federated, or a tuple with a federated value inside.
  bool HasPlacement() const;

  // About how much memory it holds, counting a shared part each time.
  size_t MemorySize() const;

  // A hash of the whole content. It reads every tensor.
  Digest ComputeDigest(HashFunction function = HashFunction::kXxh3) const;

  // As in "<a=10,b=20>", "{1,2,3}@CLIENTS" or "6@SERVER". Long tensors and cohorts are cut short.
  std::string ToString() const;

  // The same structure, names and bits. Sequences are equal if their programs are.
  friend bool operator==(const Value& a, const Value& b);

 private:
  struct Parts;
  struct TupleParts {
    std::shared_ptr<Parts> parts;  // Null if there are none.
  };
  struct FederatedParts {
    std::shared_ptr<Parts> parts;
  };

  static Value Federated(std::vector<Value> members, Placement placement, bool all_equal,
                         std::optional<Type> member_type);
  const Parts& parts() const;

  template <typename T>
  const T& Get(Kind kind) const {
    Require(kind);
    return *std::get_if<T>(&content_);
  }
  void Require(Kind wanted) const {
    if (kind() != wanted) [[unlikely]]
      StopOnWrongKind(wanted);
  }
  [[noreturn, gnu::cold]] void StopOnWrongKind(Kind wanted) const;

  const std::optional<Type>& member_type() const;

  std::variant<TupleParts, Tensor, Sequence, Computation, FederatedParts> content_;
};

}  // namespace muster
