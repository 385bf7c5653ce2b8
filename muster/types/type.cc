#include "muster/types/type.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/base/limits.h"
#include "muster/base/status.h"

namespace muster {

std::string_view ToString(Placement placement) {
  return placement == Placement::kServer ? "SERVER" : "CLIENTS";
}

namespace {

// What Names points at. Many names get an index, so that finding each of them is not quadratic.
struct IndexedNames : std::vector<std::string> {
  explicit IndexedNames(std::vector<std::string> names) : vector(std::move(names)) {
    constexpr size_t kMostScanned = 32;
    if (size() <= kMostScanned) return;
    positions.reserve(size());
    for (size_t i = 0; i < size(); ++i) positions.try_emplace((*this)[i], i);
  }

  absl::flat_hash_map<std::string_view, size_t> positions;
};

}  // namespace

Names::Names(std::vector<std::string> names) {
  if (!std::ranges::all_of(names, &std::string::empty)) {
    names_ = std::make_shared<const IndexedNames>(std::move(names));
  }
}

std::optional<size_t> Names::Find(std::string_view name) const {
  if (!names_ || name.empty()) return std::nullopt;
  if (const auto& index = static_cast<const IndexedNames&>(*names_).positions; !index.empty()) {
    const auto found = index.find(name);
    return found == index.end() ? std::nullopt : std::optional(found->second);
  }
  const auto found = std::ranges::find(*names_, name);
  if (found == names_->end()) return std::nullopt;
  return found - names_->begin();
}

struct Type::Node {
  Kind kind = Kind::kTuple;
  DType dtype = DType::kInvalid;
  PartialShape shape;
  std::vector<Type> children;  // For a function: the result, then the parameter if there is one.
  Names names;
  Placement placement = Placement::kServer;
  bool all_equal = false;

  // Derived from the above.
  Digest digest;
  unsigned kinds_within = 0;
  int depth = 1;
};

Type::Type(Node node) {
  Digester digester;
  digester.AddNumber(static_cast<uint64_t>(node.kind))
      .AddNumber(static_cast<uint64_t>(node.dtype))
      .AddNumber(static_cast<uint64_t>(node.placement))
      .AddNumber(node.all_equal ? 1 : 0)
      .AddNumber(node.shape.has_rank() ? node.shape.sizes().size() + 1 : 0);
  for (const int64_t size : node.shape.sizes()) digester.AddNumber(size);
  node.kinds_within = 1U << static_cast<unsigned>(node.kind);
  for (size_t i = 0; i < node.children.size(); ++i) {
    const Node& child = *node.children[i].node_;
    digester.AddText(node.names[i]).AddDigest(child.digest);
    node.kinds_within |= child.kinds_within;
    node.depth = std::max(node.depth, child.depth + 1);
  }
  node.digest = digester.Finish();
  node_ = std::make_shared<const Node>(std::move(node));
}

Type::Type() {
  static const Type* const empty_tuple = new Type(Node{});
  node_ = empty_tuple->node_;
}

Type Type::Tensor(DType dtype, PartialShape shape) {
  return Type({.kind = Kind::kTensor, .dtype = dtype, .shape = std::move(shape)});
}

Type Type::Tuple(std::vector<Type> elements, Names names) {
  if (!names[elements.size()].empty()) {
    StopProgram(Concat("a tuple type of ", elements.size(), " was given more names than that"));
  }
  return Type({.kind = Kind::kTuple, .children = std::move(elements), .names = std::move(names)});
}

Type Type::Sequence(Type element) {
  return Type({.kind = Kind::kSequence, .children = {std::move(element)}});
}

Type Type::Function(std::optional<Type> parameter, Type result) {
  Node node{.kind = Kind::kFunction, .children = {std::move(result)}};
  if (parameter) node.children.push_back(*std::move(parameter));
  return Type(std::move(node));
}

Type Type::Federated(Type member, Placement placement, bool all_equal) {
  return Type({.kind = Kind::kFederated,
               .children = {std::move(member)},
               .placement = placement,
               .all_equal = all_equal});
}

Type Type::AtServer(Type member) { return Federated(std::move(member), Placement::kServer, true); }
Type Type::AtClients(Type member) {
  return Federated(std::move(member), Placement::kClients, false);
}
Type Type::OfPlacements() { return Type({.kind = Kind::kPlacement}); }

Type::Kind Type::kind() const { return node_->kind; }
DType Type::dtype() const { return node_->dtype; }
const PartialShape& Type::shape() const { return node_->shape; }
std::span<const Type> Type::elements() const {
  return is_tuple() ? node_->children : std::span<const Type>();
}
const Names& Type::names() const { return node_->names; }
const Type& Type::element() const {
  if (!is_sequence()) StopProgram(Concat("the type ", *this, " has no element()"));
  return node_->children[0];
}
const Type* Type::parameter() const {
  return is_function() && node_->children.size() > 1 ? &node_->children[1] : nullptr;
}
const Type& Type::result() const {
  if (!is_function()) StopProgram(Concat("the type ", *this, " has no result()"));
  return node_->children[0];
}
const Type& Type::member() const {
  if (!is_federated()) StopProgram(Concat("the type ", *this, " has no member()"));
  return node_->children[0];
}
Placement Type::placement() const { return node_->placement; }
bool Type::all_equal() const { return node_->all_equal; }
const Digest& Type::digest() const { return node_->digest; }

bool Type::Contains(Kind kind) const {
  return (node_->kinds_within >> static_cast<unsigned>(kind) & 1) != 0;
}

namespace {

void AppendLeaves(const Type& type, std::vector<Type>& leaves) {
  if (!type.is_tuple()) return leaves.push_back(type);
  for (const Type& element : type.elements()) AppendLeaves(element, leaves);
}

absl::Status CheckNamesDiffer(const Type& tuple) {
  if (!tuple.names().any()) return absl::OkStatus();
  std::vector<std::string_view> names;
  for (size_t i = 0; i < tuple.elements().size(); ++i) {
    if (!tuple.names()[i].empty()) names.push_back(tuple.names()[i]);
  }
  std::ranges::sort(names);
  const auto repeated = std::ranges::adjacent_find(names);
  if (repeated == names.end()) return absl::OkStatus();
  return InvalidArgument("the name ", Quote(*repeated), " is repeated in ", tuple);
}

}  // namespace

std::vector<Type> Type::Leaves() const {
  std::vector<Type> leaves;
  AppendLeaves(*this, leaves);
  return leaves;
}

absl::Status Type::Validate() const {
  if (node_->depth > GetLimits().max_nesting) {
    return InvalidArgument("a type nests deeper than ", GetLimits().max_nesting,
                           " levels (max-nesting)");
  }
  if (is_tensor() && !IsPlain(dtype()) && dtype() != DType::kString) {
    return InvalidArgument("a tensor type cannot have dtype ", dtype());
  }
  if (is_sequence() || is_federated()) {
    const Type& inner = node_->children[0];
    if (inner.Contains(Kind::kFunction) || inner.Contains(Kind::kFederated) ||
        (is_sequence() && (inner.Contains(Kind::kSequence) || inner.Contains(Kind::kPlacement)))) {
      return InvalidArgument(is_sequence() ? "a sequence" : "a federated type", " cannot hold ",
                             inner);
    }
  }
  if (is_tuple()) MUSTER_RETURN_IF_ERROR(CheckNamesDiffer(*this));
  for (const Type& child : node_->children) MUSTER_RETURN_IF_ERROR(child.Validate());
  return absl::OkStatus();
}

bool Type::IsAssignableFrom(const Type& source) const {
  if (*this == source) return true;
  if (kind() != source.kind() || node_->children.size() != source.node_->children.size()) {
    return false;
  }
  switch (kind()) {
    case Kind::kTensor:
      return dtype() == source.dtype() && shape().Accepts(source.shape());
    case Kind::kTuple:
      for (size_t i = 0; i < elements().size(); ++i) {
        if (!source.names()[i].empty() && source.names()[i] != names()[i]) return false;
        if (!elements()[i].IsAssignableFrom(source.elements()[i])) return false;
      }
      return true;
    case Kind::kSequence:
      return element().IsAssignableFrom(source.element());
    case Kind::kFunction:
      return (parameter() == nullptr || source.parameter()->IsAssignableFrom(*parameter())) &&
             result().IsAssignableFrom(source.result());
    case Kind::kFederated:
      return placement() == source.placement() && (!all_equal() || source.all_equal()) &&
             member().IsAssignableFrom(source.member());
    case Kind::kPlacement:
      break;
  }
  return true;
}

std::string Type::ToString() const {
  switch (kind()) {
    case Kind::kTensor:
      if (!shape().has_rank()) return Concat("'", dtype(), "'(shape=None)");
      return shape().sizes().empty() ? Concat(dtype()) : Concat(dtype(), shape());
    case Kind::kTuple: {
      std::string out = "<";
      for (size_t i = 0; i < elements().size(); ++i) {
        out += Concat(i > 0 ? "," : "", names()[i], names()[i].empty() ? "" : "=", elements()[i]);
      }
      return out + ">";
    }
    case Kind::kSequence:
      return Concat(element(), "*");
    case Kind::kFunction:
      return Concat("(", parameter() != nullptr ? parameter()->ToString() : "", " -> ", result(),
                    ")");
    case Kind::kFederated:
      return all_equal() ? Concat(member(), "@", placement())
                         : Concat("{", member(), "}@", placement());
    case Kind::kPlacement:
      break;
  }
  return "placement";
}

}  // namespace muster
