// The primitives that combine many elements: reductions and products.
#include <algorithm>
#include <cmath>
#include <limits>

#include "muster/base/status.h"
#include "muster/gpu/primitives/functions.h"
#include "muster/gpu/primitives/program.h"
#include "muster/gpu/primitives/shapes.h"

namespace muster::gpu {
namespace {

// One block of threads makes each element of a reduction, or several. With fewer elements than
// this, a long reduction would leave most of a GPU idle, so it is done in two stages.
constexpr int64_t kFewResults = 4096;

// The length of the first stage. A block can put more threads on consecutive elements.
constexpr int64_t kConsecutiveChunk = 4096;
constexpr int64_t kStridedChunk = 256;

Shape WithMatrix(Shape leading, int64_t rows, int64_t columns) {
  leading.insert(leading.end(), {rows, columns});
  return leading;
}

}  // namespace

NodeId Program::Identity(Function function, DType type) {
  if (InfoOf(function).Takes(type)) {
    switch (function) {
      case Function::kAdd:
      case Function::kOr:
        return Scalar(type, 0);
      case Function::kMul:
        return Scalar(type, 1);
      case Function::kAnd:
        return Apply(Function::kNot, {Scalar(type, 0)});
      case Function::kMax:
        return Scalar(type, -INFINITY);
      case Function::kMin:
        return Scalar(type, INFINITY);
      default:
        break;
    }
  }
  return Fail(InvalidArgument("cannot reduce ", type, " by ", InfoOf(function).name));
}

NodeId Program::Reduce(Function function, NodeId x, std::vector<int> axes) {
  const Shape from = shape(x);
  std::ranges::sort(axes);
  if (!axes.empty() && (axes.front() < 0 || axes.back() >= from.rank() ||
                        std::ranges::adjacent_find(axes) != axes.end())) {
    return Fail(InvalidArgument("cannot reduce the axes [", Join(axes, ","), "] of ", from));
  }

  // The reduced axes move to where the last of them is. The axes after it stay innermost, so that
  // neighbouring threads read neighbouring elements.
  const int last = axes.empty() ? -1 : axes.back();
  std::vector<int> order;
  Shape result;
  Shape parts = {1, 1, 1};
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (axis == last) order.insert(order.end(), axes.begin(), axes.end());
    if (std::ranges::binary_search(axes, axis)) {
      parts[1] *= from[axis];
    } else {
      order.push_back(axis);
      result.push_back(from[axis]);
      parts[axis < last ? 0 : 2] *= from[axis];
    }
  }
  return Reshape(ReduceMiddle(function, Reshape(Transpose(x, order), parts)), result);
}

NodeId Program::ReduceMiddle(Function function, NodeId x) {
  const NodeId identity = Identity(function, dtype(x));
  if (!status_.ok()) return identity;
  const int64_t outer = node(x).shape[0];
  const int64_t length = node(x).shape[1];
  const int64_t inner = node(x).shape[2];
  if (node(x).size() == 0) return Broadcast(identity, {outer, inner});
  if (length == 1) return x;

  const int64_t chunk = inner == 1 ? kConsecutiveChunk : kStridedChunk;
  if (length > 4 * chunk && outer * inner < kFewResults) {
    const int64_t chunks = (length + chunk - 1) / chunk;
    const NodeId padded = Pad(x, {0, 0, 0}, {outer, chunks * chunk, inner}, identity);
    const NodeId partial = Reduce(function, Reshape(padded, {outer, chunks, chunk, inner}), {2});
    return Reduce(function, partial, {1});
  }
  return Add({.primitive = Primitive::kReduce,
              .dtype = dtype(x),
              .shape = {outer, inner},
              .operands = {x, identity},
              .function = function});
}

NodeId Program::Product(NodeId a, NodeId b) {
  const Shape left = shape(a);
  const Shape right = shape(b);
  const auto mismatch = [&] {
    return Fail(InvalidArgument("cannot multiply ", dtype(a), left, " by ", dtype(b), right));
  };
  if (left.rank() < 2 || right.rank() < 2 || dtype(a) != dtype(b)) return mismatch();
  const std::optional<Shape> leading =
      BroadcastShapes(left.Axes(0, left.rank() - 2), right.Axes(0, right.rank() - 2));
  const int64_t m = left[left.rank() - 2];
  const int64_t k = left.back();
  const int64_t n = right.back();
  if (!leading || right[right.rank() - 2] != k) return mismatch();
  const Shape result = WithMatrix(*leading, m, n);

  const int64_t batches = leading->ElementCount().value_or(-1);
  a = Broadcast(a, WithMatrix(*leading, m, k));
  b = Broadcast(b, WithMatrix(*leading, k, n));

  const bool for_blas = dtype(a) == DType::kFloat32 && k > 1 &&
                        std::max({batches, m, n, k}) <= std::numeric_limits<int32_t>::max();
  if (!for_blas) {
    const NodeId terms =
        Apply(Function::kMul, {Reshape(a, {batches, m, k, 1}), Reshape(b, {batches, 1, k, n})});
    return Reshape(Reduce(Function::kAdd, terms, {2}), result);
  }
  const std::vector<NodeId> operands = {Reshape(a, {batches, m, k}), Reshape(b, {batches, k, n})};
  return Reshape(Add({Primitive::kProduct, DType::kFloat32, {batches, m, n}, operands}), result);
}

}  // namespace muster::gpu
