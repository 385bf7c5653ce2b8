// The primitives that a device can run, and programs of them.
//
// A program is written for one client, and runs for a group of any size. Its shapes leave out the
// leading axis of clients. Each input says whether it has that axis, and a node has it if any of
// its operands does. What has none is computed and stored once for the group.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "muster/values/tensor.h"

namespace muster::gpu {

// Bool, the integers, float32 and float64.
bool IsDeviceDType(DType dtype);

enum class Sharing : uint8_t { kShared, kPerClient };

// Operands have one dtype, which the result has too unless the comment says otherwise. Integers
// wrap around. A multiplication and an addition are never fused.
enum class Function : uint8_t {
  // Of one number.
  kNeg,
  kAbs,
  // Of one float. kRound rounds halves to even.
  kFloor,
  kCeil,
  kRound,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kErf,
  kErfc,
  // Of one bool or integer, bit by bit.
  kNot,
  // Of two numbers. For integers, kDiv rounds towards zero, and a divisor of zero gives zero. kRem
  // has the sign of the dividend.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kRem,
  // Of two floats.
  kPow,
  kAtan2,
  // Of two of any dtype. kMax and kMin give NaN if either is one. Comparisons give bools.
  kMax,
  kMin,
  kEqual,
  kLess,
  kLessEqual,
  // Of two bools or integers, bit by bit.
  kAnd,
  kOr,
  kXor,
  // Of two integers. The count is clamped to the width less one.
  kShiftLeft,
  kShiftRight,
  // Of a bool and two of any dtype: a ? b : c.
  kSelect,
};

enum class Primitive : uint8_t {
  kInput,
  kConstant,
  kIota,
  kRandomBits,
  kApply,
  kCast,
  kBitcast,
  kReshape,
  kView,
  kGather,
  kReduce,
  kScatter,
  kProduct,
};

// Names a node of one program.
enum class NodeId : int32_t {};

// Where a view reads along one axis of its operand. For the result's element at (i0, i1, ...), that
// is (offset + steps[0] * i0 + steps[1] * i1 + ...) / divisor.
struct AxisMap {
  int64_t offset = 0;
  std::vector<int64_t> steps;  // One for each axis of the result. They may be zero or negative.
  int64_t divisor = 1;
};

// The least and greatest value that the map's dividend takes in a result that is not empty.
std::pair<int64_t, int64_t> RangeOf(const AxisMap& map, const Shape& result);

struct Node {
  int64_t size() const { return *shape.ElementCount(); }

  Primitive primitive = Primitive::kConstant;
  DType dtype = DType::kInvalid;
  Shape shape;
  std::vector<NodeId> operands;  // Earlier nodes.
  bool per_client = false;

  // The operands of kReduce are [outer, reduced, inner] and the function's identity. Those of kView
  // are what it reads and its fill. Those of kProduct have three axes.
  std::optional<Function> function;  // Of kApply, kReduce and kScatter.
  int axis = 0;                      // Of kGather.
  std::vector<AxisMap> maps;         // Of kView.
  Tensor constant;                   // Of kConstant.
};

struct ProgramOutput {
  NodeId value;
  bool per_client = false;
  std::optional<NodeId> replaced_input;  // Set by Update.
};

// Equal nodes are made once, and nodes that no output needs cost nothing. Views, and elementwise
// work on them, are fused into the kernels that read them.
//
// After a call with wrong operands, status() holds the first error, and all calls return a
// placeholder. So a caller need only check the status at the end.
class Program {
 public:
  Program();

  // The code is UNIMPLEMENTED for a dtype that devices lack, and otherwise INVALID_ARGUMENT.
  const absl::Status& status() const { return status_; }

  // The reference lasts until the next node is added.
  const Node& node(NodeId id) const { return nodes_[static_cast<size_t>(id)]; }
  Shape shape(NodeId id) const { return node(id).shape; }
  DType dtype(NodeId id) const { return node(id).dtype; }

  std::span<const Node> nodes() const { return nodes_; }
  std::span<const NodeId> inputs() const { return inputs_; }
  std::span<const ProgramOutput> outputs() const { return outputs_; }

  // Whatever changes from run to run, such as a random key or a learning rate, should be an input.
  // A constant of one element becomes part of the kernels' text.
  NodeId Input(DType dtype, Shape shape, Sharing sharing);
  NodeId Constant(const Tensor& value);
  NodeId Scalar(DType dtype, double value);  // Saturates, so an infinity gives an integer's limit.

  // A run writes the value to a buffer of its own. A shared value may be written for each client.
  void Output(NodeId value, Sharing sharing);

  // A run writes the value over the input, whose dtype and shape it has. All nodes still see the
  // input as it was before the run.
  void Update(NodeId input, NodeId value);

  // 0, 1, ... up to `count`.
  NodeId Iota(DType dtype, int64_t count);

  // The uint32 words of the CPU's Philox stream, in row-major order. `stream` is uint64[3]: the
  // key, and the counter's low and high halves.
  NodeId RandomBits(NodeId stream, Shape shape);

  // The operands are broadcast as in NumPy.
  NodeId Apply(Function function, std::vector<NodeId> operands);

  // As the CPU's Cast op does, also for a float that the integer cannot hold.
  NodeId Cast(NodeId x, DType dtype);
  NodeId Bitcast(NodeId x, DType dtype);  // To one of the same width. Not for bools.

  NodeId Reshape(NodeId x, Shape shape);

  // Reads `x` through one map for each of its axes. Where a position is outside `x`, or a division
  // leaves a remainder, the result is the scalar `fill`, or zero.
  //
  // The windows of a convolution or a pool are a view: row = stride * i + dilation * k - padding.
  // A convolution is the Product of those with the filter. The way back from windows to an image is
  // a view too, i = (row + padding - dilation * k) / stride, which is then reduced over k.
  NodeId View(NodeId x, Shape shape, std::vector<AxisMap> maps, std::optional<NodeId> fill = {});

  // Common views. Axis i of a transpose is axis order[i] of `x`. Empty `steps` are all 1.
  NodeId Broadcast(NodeId x, Shape shape);
  NodeId Transpose(NodeId x, const std::vector<int>& order);
  NodeId Slice(NodeId x, const std::vector<int64_t>& starts, Shape shape,
               const std::vector<int64_t>& steps = {});
  NodeId Pad(NodeId x, const std::vector<int64_t>& before, Shape shape,
             std::optional<NodeId> fill = {});
  NodeId Concatenate(std::span<const NodeId> parts, int axis);

  // NumPy's take_along_axis: the integer `indices` have the rank of `x`, and the two are broadcast
  // along the other axes. An index that is out of range gives zero.
  NodeId Gather(NodeId x, NodeId indices, int axis);

  // Removes the axes. The function is kAdd, kMul, kMax, kMin, kAnd or kOr. The order of its
  // applications follows from the shape alone.
  NodeId Reduce(Function function, NodeId x, std::vector<int> axes);

  // For base [B,R,D], indices [B,N] and updates [B,N,D]: combines each updates[b,n] into
  // base[b,indices[b,n]], in the order of n. Without a function it replaces the row. An index that
  // is out of range is passed over.
  NodeId Scatter(std::optional<Function> function, NodeId base, NodeId indices, NodeId updates);

  // [...,M,K] times [...,K,N], with the leading axes broadcast. A transposed or sliced operand is
  // read in place. Only float32 is fast.
  NodeId Product(NodeId a, NodeId b);

 private:
  NodeId Add(Node node);
  NodeId Fail(absl::Status status);
  NodeId Zeros(DType dtype, Shape shape);
  NodeId Identity(Function function, DType dtype);
  NodeId ReduceMiddle(Function function, NodeId x);

  absl::Status status_;
  std::vector<Node> nodes_;
  std::vector<NodeId> inputs_;
  std::vector<ProgramOutput> outputs_;
  absl::flat_hash_map<Digest, NodeId> known_;
};

}  // namespace muster::gpu
