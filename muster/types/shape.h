// The sizes of tensors, known or not.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace muster {

// The size of each axis, outermost first. A scalar has none.
class Shape : public absl::InlinedVector<int64_t, 4> {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : InlinedVector(sizes) {}
  explicit Shape(std::span<const int64_t> sizes) : InlinedVector(sizes.begin(), sizes.end()) {}

  int rank() const { return static_cast<int>(size()); }

  // The axes from `first` up to, and not including, `last`.
  Shape Axes(int first, int last) const {
    return Shape(std::span(begin() + first, begin() + last));
  }
  Shape AxesFrom(int first) const { return Axes(first, rank()); }

  // This shape with a new outermost axis.
  Shape WithLeading(int64_t leading) const;

  // The product of the sizes. Nothing if one is negative, or the product of those that are not zero
  // overflows; so any part of a shape that has a count can be multiplied safely.
  std::optional<int64_t> ElementCount() const;

  // As in "[2,3]"; a scalar is "[]".
  std::string ToString() const;
};

// A shape of which some sizes, or the rank, may be unknown.
class PartialShape {
 public:
  static constexpr int64_t kUnknown = -1;

  // A scalar. Any negative size means unknown.
  PartialShape() = default;
  PartialShape(std::initializer_list<int64_t> sizes) : PartialShape(Shape(sizes)) {}
  PartialShape(Shape sizes) : sizes_(std::move(sizes)) {
    for (int64_t& size : sizes_) size = std::max(size, kUnknown);
  }
  static PartialShape UnknownRank();

  bool has_rank() const { return has_rank_; }
  bool fully_known() const;

  // Empty if the rank is unknown.
  const Shape& sizes() const { return sizes_; }

  // Whether every tensor of the other shape has this one too.
  bool Accepts(const Shape& shape) const;
  bool Accepts(const PartialShape& other) const;

  // What is known if both shapes describe one tensor, or nothing if they cannot.
  std::optional<PartialShape> Merge(const PartialShape& other) const;

  // The most exact shape that accepts both.
  PartialShape Generalize(const PartialShape& other) const;

  // As in "[2,?]"; an unknown rank is "[...]".
  std::string ToString() const;

  friend bool operator==(const PartialShape&, const PartialShape&) = default;

 private:
  Shape sizes_;
  bool has_rank_ = true;
};

}  // namespace muster
