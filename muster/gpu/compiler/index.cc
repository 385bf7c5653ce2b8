#include "muster/gpu/compiler/index.h"

#include <algorithm>
#include <numeric>

#include "muster/base/text.h"

namespace muster::gpu {
namespace {

Index TermIndex(int number) { return {0, {{number, 1}}}; }

}  // namespace

Index operator+(Index a, const Index& b) {
  a.constant += b.constant;
  for (const auto& [term, factor] : b.factors) {
    if ((a.factors[term] += factor) == 0) a.factors.erase(term);
  }
  return a;
}

Index operator*(Index a, int64_t factor) {
  if (factor == 0) return {};
  a.constant *= factor;
  for (auto& entry : a.factors) entry.second *= factor;
  return a;
}

Index IndexAlgebra::Variable(std::string name, int64_t count) {
  if (count == 1) return {};
  terms_.push_back({.greatest = count - 1, .name = std::move(name)});
  return TermIndex(static_cast<int>(terms_.size()) - 1);
}

IndexAlgebra::Split IndexAlgebra::SplitBy(const Index& index, int64_t divisor) const {
  Split split;
  int64_t least = index.constant;
  int64_t greatest = index.constant;
  for (const auto& [number, factor] : index.factors) {
    if (factor % divisor == 0) {
      split.multiple.factors[number] = factor / divisor;
    } else {
      split.rest.factors[number] = factor;
      (factor < 0 ? least : greatest) += factor * term(number).greatest;
    }
  }
  const int64_t whole = least / divisor - (least % divisor < 0 ? 1 : 0);
  split.multiple.constant = whole;
  split.rest.constant = index.constant - whole * divisor;
  split.greatest_rest = greatest - whole * divisor;
  return split;
}

std::pair<Index, Index> IndexAlgebra::Divide(const Index& dividend, int64_t divisor) {
  const auto [multiple, rest, greatest] = SplitBy(Simplest(dividend), divisor);
  if (greatest < divisor) return {multiple, rest};

  // With 0 <= j < 4, (4 * i + j) / 12 is i / 3, which no longer depends on j.
  for (const auto& [number, factor] : rest.factors) {
    const int64_t common = std::gcd(factor, divisor);
    const Split inner = SplitBy(rest, common);
    if (common == 1 || inner.greatest_rest >= common) continue;
    const auto [quotient, remainder] = Divide(inner.multiple, divisor / common);
    return {multiple + quotient, remainder * common + inner.rest};
  }

  const auto [known, is_new] = quotients_.emplace(std::pair(rest, divisor), terms_.size());
  const int number = known->second;
  if (is_new) {
    terms_.push_back({Kind::kQuotient, greatest / divisor, Concat("q", number), rest, divisor});
    terms_.push_back({Kind::kRemainder, divisor - 1, Concat("r", number), rest, divisor});
  }
  return {multiple + TermIndex(number), TermIndex(number + 1)};
}

Index IndexAlgebra::Expand(const Index& index) const {
  Index expanded{index.constant};
  for (const auto& [number, factor] : index.factors) {
    const Term& part = term(number);
    const Index value = part.kind == Kind::kRemainder
                            ? Expand(part.dividend) + TermIndex(number - 1) * -part.divisor
                            : TermIndex(number);
    expanded = std::move(expanded) + value * factor;
  }
  return expanded;
}

Index IndexAlgebra::Simplest(const Index& index) const {
  // A remainder that did not cancel leaves a subtraction, which hides how small the value is.
  Index expanded = Expand(index);
  const bool subtracts =
      std::ranges::any_of(expanded.factors, [](const auto& entry) { return entry.second < 0; });
  return subtracts ? index : expanded;
}

std::vector<Index> IndexAlgebra::Coordinates(Index position, const Shape& shape) {
  std::vector<Index> coordinates(shape.size());
  const int outermost = static_cast<int>(
      std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin());
  for (int axis = shape.rank() - 1; axis > outermost; --axis) {
    std::tie(position, coordinates[axis]) = Divide(position, shape[axis]);
  }
  if (outermost < shape.rank()) coordinates[outermost] = std::move(position);
  return coordinates;
}

std::vector<Index> IndexAlgebra::Dividends(const Node& view, const Index& position) {
  const std::vector<Index> coordinates = Coordinates(position, view.shape);
  std::vector<Index> dividends;
  for (const AxisMap& map : view.maps) {
    Index sum{map.offset};
    for (size_t axis = 0; axis < coordinates.size(); ++axis) {
      sum = std::move(sum) + coordinates[axis] * map.steps[axis];
    }
    dividends.push_back(std::move(sum));
  }
  return dividends;
}

Index Position(const std::vector<Index>& coordinates, const Shape& shape) {
  Index position;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    position = std::move(position) * shape[axis] + coordinates[axis];
  }
  return position;
}

bool IsTotal(const Node& view, const Shape& operand) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const auto [least, greatest] = RangeOf(view.maps[axis], view.shape);
    if (view.maps[axis].divisor != 1 || least < 0 || greatest >= operand[axis]) return false;
  }
  return true;
}

}  // namespace muster::gpu
