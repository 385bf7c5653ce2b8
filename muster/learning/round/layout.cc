#include "muster/learning/round/layout.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/math.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

bool Matches(const std::string& pattern, const std::string& name) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

// The leaves of `whole` for which chooses(whether it is local, its dtype) holds.
Subset Choose(const Type& whole, std::span<const std::string> local, bool (*chooses)(bool, DType)) {
  const std::vector<Type> leaves = whole.Leaves();
  std::vector<bool> chosen;
  for (const std::string& name : LeafNames(whole)) {
    const bool is_local =
        std::ranges::any_of(local, [&](const auto& pattern) { return Matches(pattern, name); });
    chosen.push_back(chooses(is_local, leaves[chosen.size()].dtype()));
  }
  return {whole, std::move(chosen)};
}

}  // namespace

Subset::Subset(Type whole, std::vector<bool> chosen) : chosen_(std::move(chosen)) {
  const std::vector<Type> leaves = whole.Leaves();
  const std::vector<std::string> all_names = LeafNames(whole);
  std::vector<Type> types;
  std::vector<std::string> names;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!chosen_[i]) continue;
    types.push_back(leaves[i]);
    names.push_back(all_names[i]);
  }
  type_ = Type::Tuple(std::move(types), std::move(names));
}

Expr Subset::Of(const Expr& whole) const {
  MUSTER_RETURN_IF_ERROR(whole.status());
  const std::vector<Expr> leaves = Flatten(whole);
  std::vector<Expr> taken;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (chosen_[i]) taken.push_back(leaves[i]);
  }
  return Unflatten(type_, taken);
}

Expr Subset::Into(const Expr& whole, const Expr& subset) const {
  MUSTER_RETURN_IF_ERROR(whole.status());
  MUSTER_RETURN_IF_ERROR(subset.status());
  std::vector<Expr> leaves = Flatten(whole);
  auto next = subset.elements().begin();
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (chosen_[i]) leaves[i] = Cast(*next++, leaves[i].dtype());
  }
  return Unflatten(whole.type(), leaves);
}

absl::StatusOr<Layout> Layout::Create(const Type& weights, const Type& buffers,
                                      std::span<const std::string> local) {
  for (const std::string& pattern : local) {
    const auto matches = [&](const std::string& name) { return Matches(pattern, name); };
    if (std::ranges::none_of(LeafNames(weights), matches) &&
        std::ranges::none_of(LeafNames(buffers), matches)) {
      return InvalidArgument("the local layer ", Quote(pattern),
                             " matches no trained weight or buffer of the model");
    }
  }
  const bool is_double = std::ranges::any_of(
      weights.Leaves(), [](const Type& leaf) { return leaf.dtype() == DType::kFloat64; });
  return Layout{.weights = weights,
                .buffers = buffers,
                .dtype = is_double ? DType::kFloat64 : DType::kFloat32,
                .shared_weights = Choose(weights, local, [](bool own, DType) { return !own; }),
                .floating_buffers =
                    Choose(buffers, local, [](bool own, DType d) { return !own && IsFloating(d); }),
                .integer_buffers = Choose(buffers, local,
                                          [](bool own, DType d) { return !own && !IsFloating(d); }),
                .local_weights = Choose(weights, local, [](bool own, DType) { return own; }),
                .local_buffers = Choose(buffers, local, [](bool own, DType) { return own; })};
}

Expr Layout::Widened(const Expr& tensors) const { return Cast(tensors, dtype); }

}  // namespace muster::internal
