// Arithmetic on the positions of elements, simplified as it is written.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "muster/gpu/primitives/program.h"

namespace muster::gpu {

// A constant plus multiples of the terms of one IndexAlgebra.
struct Index {
  friend Index operator+(Index a, const Index& b);
  friend Index operator*(Index a, int64_t factor);
  friend auto operator<=>(const Index&, const Index&) = default;

  int64_t constant = 0;
  std::map<int, int64_t> factors;  // By the number of the term. None is zero.
};

// A reshape divides a position into coordinates, and a view multiplies them up again. Most of those
// divisions cancel. Finding that out saves instructions, and it proves that a thread reads only
// what it wrote itself, or that a view is a matrix with strides.
class IndexAlgebra {
 public:
  enum class Kind : uint8_t { kVariable, kQuotient, kRemainder };

  // Its value lies between 0 and `greatest`, and so a dividend is never negative.
  struct Term {
    Kind kind = Kind::kVariable;
    int64_t greatest = 0;
    std::string name;
    Index dividend;
    int64_t divisor = 1;
  };

  const Term& term(int number) const { return terms_[number]; }

  // A variable that takes `count` values, from 0.
  Index Variable(std::string name, int64_t count);

  // The quotient, rounded down, and the remainder.
  std::pair<Index, Index> Divide(const Index& dividend, int64_t divisor);

  // The same value without remainders. Two indices are compared in this form.
  Index Expand(const Index& index) const;

  // The index or its expansion, whichever is less work.
  Index Simplest(const Index& index) const;

  // The coordinates of the element at a position in row-major order.
  std::vector<Index> Coordinates(Index position, const Shape& shape);

  // For the element of a view at `position`, the dividend of each of the view's maps.
  std::vector<Index> Dividends(const Node& view, const Index& position);

 private:
  struct Split {
    Index multiple;
    Index rest;
    int64_t greatest_rest = 0;
  };

  // As multiple * divisor + rest, where the rest is never negative.
  Split SplitBy(const Index& index, int64_t divisor) const;

  std::vector<Term> terms_;
  std::map<std::pair<Index, int64_t>, int> quotients_;  // The remainder's term is the next.
};

// The position in row-major order of the element with these coordinates.
Index Position(const std::vector<Index>& coordinates, const Shape& shape);

// Whether a view reads an element of its operand everywhere, and so never gives its fill.
bool IsTotal(const Node& view, const Shape& operand);

}  // namespace muster::gpu
