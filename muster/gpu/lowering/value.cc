#include "muster/gpu/lowering/value.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace muster::gpu::lowering {
namespace {

// At least one of the two is a value.
Value Resolve(const Operand& operand, const Operand& beside) {
  if (operand.value) return *operand.value;
  if (!beside.value) Refuse("an operation has only numbers for operands");
  return beside.value->Scalar(operand.number);
}

}  // namespace

void Refuse(std::string_view reason) { throw Refusal{Unimplemented(reason)}; }

Value::Value(Program& program, NodeId id) : program_(&program), id_(id) {
  if (!program.status().ok()) Refuse(FromAbsl(program.status().message()));
}

int Value::Axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank())
    Refuse(Concat("the shape ", shape(), " has no axis ", axis));
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Value Value::Scalar(double number) const { return {*program_, program_->Scalar(dtype(), number)}; }

Value Constant(Program& program, const Tensor& tensor) {
  return {program, program.Constant(tensor)};
}

Value Filled(Program& program, DType dtype, const Shape& shape, double number) {
  return Broadcast({program, program.Scalar(dtype, number)}, shape);
}

Value Apply(Function function, Value x) {
  return {x.program(), x.program().Apply(function, {x.id()})};
}

Value Apply(Function function, Operand x, Operand y) {
  const Value a = Resolve(x, y);
  const Value b = Resolve(y, x);
  return {a.program(), a.program().Apply(function, {a.id(), b.id()})};
}

Value Select(Value condition, Operand then, Operand otherwise) {
  const Value a = Resolve(then, otherwise);
  const Value b = Resolve(otherwise, then);
  return {a.program(), a.program().Apply(Function::kSelect, {condition.id(), a.id(), b.id()})};
}

Value Cast(Value x, DType dtype) { return {x.program(), x.program().Cast(x.id(), dtype)}; }

Value Bitcast(Value x, DType dtype) { return {x.program(), x.program().Bitcast(x.id(), dtype)}; }

Value Lowest(Value x) {
  if (x.dtype() == DType::kFloat32) return x.Scalar(std::numeric_limits<float>::lowest());
  return x.Scalar(std::numeric_limits<double>::lowest());
}

Value Reshape(Value x, const Shape& shape) {
  return {x.program(), x.program().Reshape(x.id(), shape)};
}

Value Broadcast(Value x, const Shape& shape) {
  return {x.program(), x.program().Broadcast(x.id(), shape)};
}

Value Transpose(Value x, const std::vector<int>& order) {
  return {x.program(), x.program().Transpose(x.id(), order)};
}

Value SwapAxes(Value x, int64_t first, int64_t second) {
  Axes order = AxisRange(0, x.rank());
  std::swap(order[x.Axis(first)], order[x.Axis(second)]);
  return Transpose(x, order);
}

Value Slice(Value x, int64_t axis, int64_t first, int64_t count) {
  if (first == 0 && count == x.dim(axis)) return x;
  std::vector<int64_t> starts(x.rank());
  Shape shape = x.shape();
  starts[x.Axis(axis)] = first;
  shape[x.Axis(axis)] = count;
  return {x.program(), x.program().Slice(x.id(), starts, shape)};
}

Value Concatenate(const Values& parts, int64_t axis) {
  if (parts.empty()) Refuse("there is nothing to concatenate");
  std::vector<NodeId> ids;
  for (const Value part : parts) {
    if (part.dim(axis) > 0) ids.push_back(part.id());
  }
  Program& program = parts[0].program();
  if (ids.size() <= 1) return ids.empty() ? parts[0] : Value(program, ids[0]);
  return {program, program.Concatenate(ids, parts[0].Axis(axis))};
}

Value View(Value x, const Shape& shape, std::vector<AxisMap> maps, Operand fill) {
  std::optional<NodeId> outside;
  if (fill.value || fill.number != 0) outside = Resolve(fill, x).id();
  return {x.program(), x.program().View(x.id(), shape, std::move(maps), outside)};
}

Value Expand(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return Reshape(x, shape);
}

Value Along(Value vector, int axis, int rank) {
  Shape shape;
  shape.resize(rank, 1);
  shape[axis] = vector.size();
  return Reshape(vector, shape);
}

std::vector<AxisMap> IdentityMaps(int rank) {
  std::vector<AxisMap> maps(rank, {.steps = std::vector<int64_t>(rank)});
  for (int axis = 0; axis < rank; ++axis) maps[axis].steps[axis] = 1;
  return maps;
}

Value Positions(Value x, int64_t axis, DType dtype) {
  return Along({x.program(), x.program().Iota(dtype, x.dim(axis))}, x.Axis(axis), x.rank());
}

Axes AxisRange(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value Reduce(Function function, Value x, Axes axes) {
  for (int& axis : axes) axis = x.Axis(axis);
  std::erase_if(axes, [&](int axis) { return x.dim(axis) == 1; });
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  return Reshape({x.program(), x.program().Reduce(function, x.id(), axes)}, shape);
}

Value Mean(Value x, const Axes& axes) {
  int64_t count = 1;
  for (const int axis : axes) count *= x.dim(axis);
  return Sum(x, axes) / count;
}

Value Gather(Value x, Value indices, int64_t axis) {
  return {x.program(), x.program().Gather(x.id(), indices.id(), x.Axis(axis))};
}

Value Scatter(std::optional<Function> function, Value base, Value indices, Value updates) {
  return {base.program(), base.program().Scatter(function, base.id(), indices.id(), updates.id())};
}

Value Product(Value a, Value b) { return {a.program(), a.program().Product(a.id(), b.id())}; }

}  // namespace muster::gpu::lowering
