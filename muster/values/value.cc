#include "muster/values/value.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/base/support/ownership.h"
#include "muster/base/text.h"

namespace muster {

struct Value::Parts {
  Parts() = default;
  explicit Parts(std::vector<Value> parts) : values(std::move(parts)) {
    for (const Value& value : values) {
      depth = std::max(depth, value.depth() + 1);
      has_placement |= value.HasPlacement();
    }
  }

  std::vector<Value> values;
  Names names;
  std::optional<Type> member_type;
  int depth = 1;
  Placement placement = Placement::kServer;
  bool all_equal = false;
  bool has_placement = false;
};

Value::Value() = default;
Value::Value(Tensor tensor) : content_(std::move(tensor)) {}
Value::Value(Sequence sequence) : content_(std::move(sequence)) {}
Value::Value(Computation computation) : content_(std::move(computation)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

// Both go through a temporary if `other` may be a part of this value.
Value& Value::operator=(const Value& other) { return *this = Value(other); }
Value& Value::operator=(Value&& other) noexcept {
  const auto* const tuple = std::get_if<TupleParts>(&content_);
  if (tuple != nullptr && !tuple->parts) {
    content_ = std::move(other.content_);
    return *this;
  }
  Value taken(std::move(other));
  content_ = std::move(taken.content_);
  return *this;
}

Value Value::Tuple(std::vector<Value> elements, Names names) {
  if (!names[elements.size()].empty()) {
    StopProgram(Concat("a tuple of ", elements.size(), " was given more names than that"));
  }
  Value out;
  if (elements.empty()) return out;
  auto parts = std::make_shared<Parts>(std::move(elements));
  parts->names = std::move(names);
  out.content_ = TupleParts{std::move(parts)};
  return out;
}

Value Value::Federated(std::vector<Value> members, Placement placement, bool all_equal,
                       std::optional<Type> member_type) {
  auto parts = std::make_shared<Parts>(std::move(members));
  parts->placement = placement;
  parts->all_equal = all_equal;
  parts->member_type = std::move(member_type);
  parts->has_placement = true;
  Value out;
  out.content_ = FederatedParts{std::move(parts)};
  return out;
}

Value Value::AtServer(Value member) {
  std::vector<Value> members;
  members.push_back(std::move(member));
  return Federated(std::move(members), Placement::kServer, true, std::nullopt);
}

Value Value::AtClients(std::vector<Value> members, std::optional<Type> member_type) {
  return Federated(std::move(members), Placement::kClients, false, std::move(member_type));
}

Value Value::AtAllClients(Value member) {
  return Federated({std::move(member)}, Placement::kClients, true, std::nullopt);
}

const Value::Parts& Value::parts() const {
  static const auto* const none = new Parts;
  if (const auto* federated = std::get_if<FederatedParts>(&content_)) {
    return federated->parts ? *federated->parts : *none;
  }
  const auto* tuple = std::get_if<TupleParts>(&content_);
  return tuple != nullptr && tuple->parts ? *tuple->parts : *none;
}

std::span<const Value> Value::elements() const {
  Require(Kind::kTuple);
  return parts().values;
}

const Names& Value::names() const {
  Require(Kind::kTuple);
  return parts().names;
}

Placement Value::placement() const {
  Require(Kind::kFederated);
  return parts().placement;
}

bool Value::all_equal() const {
  Require(Kind::kFederated);
  return parts().all_equal;
}

std::span<const Value> Value::members() const {
  Require(Kind::kFederated);
  return parts().values;
}

const std::optional<Type>& Value::member_type() const { return parts().member_type; }
int Value::depth() const { return is_tensor() ? 1 : parts().depth; }
bool Value::HasPlacement() const { return !is_tensor() && parts().has_placement; }

const Value& Value::operator[](size_t index) const {
  const std::span<const Value> all = elements();
  if (index >= all.size())
    StopProgram(Concat("a tuple of ", all.size(), " has no element ", index));
  return all[index];
}

const Value& Value::member() const {
  if (members().empty()) StopProgram("a value at no clients has no member");
  return members()[0];
}

void Value::StopOnWrongKind(Kind wanted) const {
  constexpr std::array kNames = {"a tuple", "a tensor", "a sequence", "a computation",
                                 "a federated value"};
  // The message holds no element of the value, which may be a client's.
  StopProgram(Concat(kNames[static_cast<size_t>(kind())], " was read as ",
                     kNames[static_cast<size_t>(wanted)],
                     is_federated() ? "; its contents are member() or members()" : ""));
}

const Value* Value::Find(std::string_view name) const {
  const std::optional<size_t> index = names().Find(name);
  return index && *index < elements().size() ? &elements()[*index] : nullptr;
}

Tensor Value::TakeTensor() && {
  Require(Kind::kTensor);
  return std::move(*std::get_if<Tensor>(&content_));
}

std::vector<Value> Value::TakeParts() && {
  if (!is_federated()) Require(Kind::kTuple);
  const std::shared_ptr<Parts> taken =
      std::move(is_tuple() ? std::get_if<TupleParts>(&content_)->parts
                           : std::get_if<FederatedParts>(&content_)->parts);
  if (!taken) return {};
  if (internal::IsSoleOwner(taken)) return std::move(taken->values);
  return taken->values;
}

size_t Value::MemorySize() const {
  size_t total = sizeof(Value);
  if (is_tensor()) return total + tensor().MemorySize();
  if (is_computation()) return total + computation().MemorySize();
  if (is_sequence()) {
    total += sequence().graph().MemorySize();
    for (const Tensor& bound : sequence().bound()) total += bound.MemorySize();
  }
  for (const Value& part : parts().values) total += part.MemorySize();
  return total;
}

Digest Value::ComputeDigest(HashFunction function) const {
  Digester digester(function);
  digester.AddNumber(content_.index());
  if (is_tensor()) {
    digester.AddDigest(tensor().ComputeDigest(function));
  } else if (is_computation()) {
    digester.AddDigest(computation().digest());
  } else if (is_sequence()) {
    const std::optional<Type>& type = sequence().element_type();
    digester.AddDigest(sequence().graph().digest()).AddDigest(type ? type->digest() : Digest());
    for (const Tensor& bound : sequence().bound())
      digester.AddDigest(bound.ComputeDigest(function));
  } else {
    const Parts& all = parts();
    digester.AddNumber(static_cast<uint64_t>(all.placement)).AddNumber(all.all_equal ? 1 : 0);
    for (size_t i = 0; i < all.values.size(); ++i) {
      digester.AddText(all.names[i]).AddDigest(all.values[i].ComputeDigest(function));
    }
  }
  return digester.Finish();
}

std::string Value::ToString() const {
  if (is_tensor()) return tensor().ToString();
  if (is_computation()) return computation().ToString();
  if (is_sequence()) {
    const std::optional<Type>& type = sequence().element_type();
    return type ? Concat("sequence(", *type, ")") : "sequence";
  }
  if (is_federated()) {
    constexpr size_t kMostMembers = 100;
    if (all_equal()) return Concat(member(), "@", placement());
    const size_t shown = std::min(members().size(), kMostMembers);
    return Concat("{", Join(members().first(shown), ","), shown < members().size() ? ",..." : "",
                  "}@", placement());
  }
  std::string out = "<";
  for (size_t i = 0; i < elements().size(); ++i) {
    out += Concat(i > 0 ? "," : "", names()[i], names()[i].empty() ? "" : "=", elements()[i]);
  }
  return out + ">";
}

bool operator==(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  if (a.is_tensor()) return a.tensor() == b.tensor();
  if (a.is_computation()) return a.computation() == b.computation();
  if (a.is_sequence()) return a.ComputeDigest() == b.ComputeDigest();
  for (size_t i = 0; a.is_tuple() && i < a.elements().size(); ++i) {
    if (a.names()[i] != b.names()[i]) return false;
  }
  const Value::Parts& first = a.parts();
  const Value::Parts& second = b.parts();
  return first.placement == second.placement && first.all_equal == second.all_equal &&
         first.values == second.values;
}

}  // namespace muster
