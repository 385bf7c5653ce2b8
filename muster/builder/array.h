// Making tensors, and moving their elements about. An axis of -1 is the last.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "muster/builder/expr.h"

namespace muster {

// The int32 vector of a tensor's sizes, one of them, and their product. Each is a constant if the
// type tells it.
Expr ShapeOf(const Expr& x);
Expr SizeAlong(const Expr& x, int axis);
Expr ElementCount(const Expr& x);

// A number for each axis, which may be known only at run time: integer scalars, as in
// {SizeAlong(x, 0), -1, 64}, or one integer vector of known length, as in ShapeOf(x). The type of a
// result has the sizes that are constants, and the others are checked when the computation runs.
class Sizes {
 public:
  Sizes(std::initializer_list<Expr> scalars) : Sizes(std::vector<Expr>(scalars)) {}
  Sizes(const std::vector<Expr>& scalars);
  Sizes(const Expr& vector);

  // An int32 vector, or a failed expression.
  const Expr& vector() const { return vector_; }

 private:
  Expr vector_;
};

// The same tensor, known to have this shape. What the type does not tell is checked at run time.
Expr EnsureShape(const Expr& x, const PartialShape& shape);

// Zeros of a tensor or tuple type whose shapes are fully known.
Expr Zeros(const Type& type);
Expr ZerosLike(const Expr& x);
Expr Zeros(const Sizes& sizes, DType dtype);

// The integers from `start` up to, and not including, `limit`.
Expr Range(const Expr& start, const Expr& limit);

// Adds a last axis of `depth` elements, which are 1 at the index and 0 elsewhere.
Expr OneHot(const Expr& indices, int depth, DType dtype = DType::kFloat32);

// One size may be -1, which stands for whatever is left.
Expr Reshape(const Expr& x, const Shape& shape);
Expr BroadcastTo(const Expr& x, const Shape& shape);

// The same for sizes known at run time. They are templates so that a list of plain numbers, which
// fits both forms, chooses the first.
template <typename = void>
Expr Reshape(const Expr& x, const Sizes& sizes);
template <typename = void>
Expr BroadcastTo(const Expr& x, const Sizes& sizes);

// Add and remove an axis of size 1.
Expr ExpandDims(const Expr& x, int axis);
Expr Squeeze(const Expr& x, int axis);

// Axis i of the result is axis order[i] of `x`. Without an order, the axes are reversed.
Expr Transpose(const Expr& x, std::vector<int> order = {});

// Join tensors along one of their axes, or along a new one.
Expr Concatenate(const std::vector<Expr>& parts, int axis = 0);
Expr Stack(const std::vector<Expr>& parts, int axis = 0);

// The block with this corner and these sizes. A size of -1 reaches to the end of its axis.
Expr Slice(const Expr& x, const Shape& begin, const Shape& sizes);
template <typename = void>
Expr Slice(const Expr& x, const Sizes& begin, const Sizes& sizes);

// The parts of `x` at these positions along an axis, which the axes of `indices` replace.
Expr Gather(const Expr& x, const Expr& indices, int axis = 0);

// Adds so many zeros before and after, along each axis.
Expr Pad(const Expr& x, const std::vector<std::pair<int64_t, int64_t>>& widths);

// Repeats `x` so many times along each axis.
Expr Tile(const Expr& x, const Shape& times);

// Numbers uniform in [0, 1), and from the standard normal distribution, in a floating-point tensor
// or tuple type whose shapes are fully known. They follow from the random key of the invocation,
// and differ from client to client and from step to step.
Expr RandomUniform(const Type& type);
Expr RandomNormal(const Type& type);

// The same for one tensor, whose sizes may be known only at run time.
Expr RandomUniform(const Sizes& sizes, DType dtype = DType::kFloat32);
Expr RandomNormal(const Sizes& sizes, DType dtype = DType::kFloat32);

}  // namespace muster
