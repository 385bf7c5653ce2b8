#pragma once

#include <cstddef>
#include <string>

#include "muster/base/text.h"

namespace muster::serving::internal {

// A place in nested tuples, as in "arg[0][2]". It refers to its parent, and costs nothing until it
// is printed.
class Position {
 public:
  explicit Position(const char* root) : root_(root) {}

  Position Element(size_t index) const { return {this, index}; }

  std::string ToString() const {
    return parent_ == nullptr ? root_ : Concat(parent_->ToString(), "[", index_, "]");
  }

 private:
  Position(const Position* parent, size_t index) : parent_(parent), index_(index) {}

  const char* root_ = nullptr;
  const Position* parent_ = nullptr;
  size_t index_ = 0;
};

}  // namespace muster::serving::internal
