#include "muster/learning/summary.h"

#include <algorithm>

namespace muster {

double Figure::number() const {
  return std::visit([](auto x) { return static_cast<double>(x); }, value);
}

std::optional<double> FindFigure(const Figures& figures, std::string_view name) {
  const auto found = std::ranges::find(figures, name, &Figure::name);
  return found == figures.end() ? std::nullopt : std::optional(found->number());
}

}  // namespace muster
