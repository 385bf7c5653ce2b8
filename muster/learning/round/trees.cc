#include "muster/learning/round/trees.h"

#include <optional>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/math.h"

namespace muster::internal {
namespace {

void AppendLeaves(const Expr& tree, std::vector<Expr>& leaves) {
  if (!tree.ok() || !tree.type().is_tuple()) return leaves.push_back(tree);
  for (const Expr& element : tree.elements()) AppendLeaves(element, leaves);
}

void AppendLeaves(const Value& tree, std::vector<Tensor>& leaves) {
  if (tree.is_tensor()) leaves.push_back(tree.tensor());
  if (!tree.is_tuple()) return;
  for (const Value& element : tree.elements()) AppendLeaves(element, leaves);
}

Expr TakeLeaves(const Type& type, std::span<const Expr>& leaves) {
  if (!type.is_tuple()) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Field> fields;
  for (const Type& element : type.elements()) {
    fields.emplace_back(std::string(type.names()[fields.size()]), TakeLeaves(element, leaves));
  }
  return Tuple(fields);
}

Value TakeLeaves(const Type& type, std::span<const Tensor>& leaves) {
  if (!type.is_tuple()) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Value> elements;
  for (const Type& element : type.elements()) elements.push_back(TakeLeaves(element, leaves));
  return Value::Tuple(std::move(elements), type.names());
}

void AppendNames(const Type& type, const std::string& path, std::vector<std::string>& names) {
  if (!type.is_tuple()) return names.push_back(path);
  for (size_t i = 0; i < type.elements().size(); ++i) {
    const std::string own = type.names()[i].empty() ? Concat(i) : std::string(type.names()[i]);
    AppendNames(type.elements()[i], path.empty() ? own : Concat(path, ".", own), names);
  }
}

std::optional<Expr> TryToConform(const Expr& x, const Type& type) {
  if (!type.is_tuple()) {
    const bool fits = x.dtype() == type.dtype() && x.shape().Merge(type.shape());
    return fits ? std::optional(EnsureShape(x, type.shape())) : std::nullopt;
  }
  if (!x.type().is_tuple() || x.elements().size() != type.elements().size()) return std::nullopt;
  std::vector<Field> fields;
  for (size_t i = 0; i < type.elements().size(); ++i) {
    const std::string_view name = type.names()[i];
    const bool by_name = !name.empty() && x.type().names().any();
    const std::optional<size_t> index = by_name ? x.type().names().Find(name) : i;
    if (!index) return std::nullopt;
    const std::optional<Expr> element = TryToConform(x.elements()[*index], type.elements()[i]);
    if (!element) return std::nullopt;
    fields.emplace_back(std::string(name), *element);
  }
  return Tuple(fields);
}

// The type of a large model would fill the screen.
std::string Abridged(const Type& type) {
  constexpr size_t kLongest = 300;
  const std::string text = type.ToString();
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace

std::vector<Expr> Flatten(const Expr& tree) {
  std::vector<Expr> leaves;
  AppendLeaves(tree, leaves);
  return leaves;
}

std::vector<Tensor> Flatten(const Value& tree) {
  std::vector<Tensor> leaves;
  AppendLeaves(tree, leaves);
  return leaves;
}

Expr Unflatten(const Type& type, std::span<const Expr> leaves) {
  for (const Expr& leaf : leaves) MUSTER_RETURN_IF_ERROR(leaf.status());
  return TakeLeaves(type, leaves);
}

Value Unflatten(const Type& type, std::span<const Tensor> leaves) {
  return TakeLeaves(type, leaves);
}

Expr Packed(const Expr& tree) {
  const std::vector<Expr> leaves = Flatten(tree);
  return Tuple({leaves.begin(), leaves.end()});
}

std::vector<std::string> LeafNames(const Type& type) {
  std::vector<std::string> names;
  AppendNames(type, "", names);
  return names;
}

Type TypeOf(const Value& tree) { return tree.GetType().value_or(Type()); }

int64_t ByteSize(const Type& type) {
  int64_t bytes = 0;
  for (const Type& leaf : type.Leaves()) {
    const auto element = static_cast<int64_t>(ElementSize(leaf.dtype()));
    bytes += element * leaf.shape().sizes().ElementCount().value_or(0);
  }
  return bytes;
}

Expr Conformed(std::string_view role, const Expr& x, const Type& type) {
  if (!x.ok()) return x;
  if (std::optional<Expr> conformed = TryToConform(x, type)) return *std::move(conformed);
  return InvalidArgument(role, " must be ", Abridged(type), ", not ", Abridged(x.type()));
}

Expr OfKnownShapes(std::string_view role, const Expr& x, bool (*accepts)(DType),
                   std::string_view dtypes) {
  for (const Type& leaf : x.type().Leaves()) {
    if (leaf.is_tensor() && accepts(leaf.dtype()) && leaf.shape().fully_known()) continue;
    return InvalidArgument(role, " must be tensors of ", dtypes, " with known shapes, but has ",
                           leaf);
  }
  return x;
}

Expr AllFinite(const Expr& tree) {
  MUSTER_RETURN_IF_ERROR(tree.status());
  std::optional<Expr> all;
  for (const Expr& leaf : Flatten(tree)) {
    if (!IsFloating(leaf.dtype())) continue;
    const Expr finite = All(IsFinite(leaf));
    all = all ? *all && finite : finite;
  }
  return all.value_or(true);
}

}  // namespace muster::internal
