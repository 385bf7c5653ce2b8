// A program's nodes, its inputs and outputs, and its elementwise primitives.
#include "muster/gpu/primitives/program.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "muster/base/status.h"
#include "muster/gpu/primitives/functions.h"
#include "muster/gpu/primitives/shapes.h"
#include "muster/values/support/dispatch.h"

namespace muster::gpu {
namespace {

constexpr NodeId kPlaceholder{0};

// So that a count of bytes for a whole group cannot overflow.
constexpr int64_t kMostElements = int64_t{1} << 42;

Digest DigestOf(const Node& node) {
  Digester digester(HashFunction::kXxh3);
  const auto add_all = [&](const auto& numbers) {
    digester.AddNumber(numbers.size());
    for (const auto number : numbers) digester.AddNumber(static_cast<uint64_t>(number));
  };
  add_all(std::vector<int>{static_cast<int>(node.primitive), static_cast<int>(node.dtype),
                           node.function ? static_cast<int>(*node.function) : -1, node.axis});
  add_all(node.shape);
  add_all(node.operands);
  for (const AxisMap& map : node.maps) {
    digester.AddNumber(map.offset).AddNumber(map.divisor);
    add_all(map.steps);
  }
  if (node.constant.valid()) digester.AddDigest(node.constant.ComputeDigest());
  return digester.Finish();
}

bool IsUniform(const Tensor& tensor) {
  const size_t width = ElementSize(tensor.dtype());
  return std::memcmp(tensor.bytes(), tensor.bytes() + width, tensor.byte_size() - width) == 0;
}

absl::Status NotOnDevices(DType dtype) {
  return Unimplemented("a device cannot compute with the dtype ", dtype);
}

}  // namespace

bool IsDeviceDType(DType dtype) {
  return dtype == DType::kBool || IsInteger(dtype) || dtype == DType::kFloat32 ||
         dtype == DType::kFloat64;
}

Program::Program() { Constant(Tensor::Scalar(0.0F)); }

NodeId Program::Fail(absl::Status status) {
  if (status_.ok()) status_ = std::move(status);
  return kPlaceholder;
}

NodeId Program::Add(Node added) {
  if (!status_.ok()) return kPlaceholder;
  if (!IsDeviceDType(added.dtype)) return Fail(NotOnDevices(added.dtype));
  if (added.shape.ElementCount().value_or(kMostElements) >= kMostElements) {
    return Fail(InvalidArgument("a device cannot hold the shape ", added.shape));
  }
  for (const NodeId operand : added.operands) added.per_client |= node(operand).per_client;
  const auto id = static_cast<NodeId>(nodes_.size());
  if (added.primitive != Primitive::kInput) {
    const auto [known, is_new] = known_.emplace(DigestOf(added), id);
    if (!is_new) return known->second;
  }
  nodes_.push_back(std::move(added));
  return id;
}

NodeId Program::Input(DType dtype, Shape shape, Sharing sharing) {
  inputs_.push_back(Add({.primitive = Primitive::kInput,
                         .dtype = dtype,
                         .shape = std::move(shape),
                         .per_client = sharing == Sharing::kPerClient}));
  return inputs_.back();
}

NodeId Program::Constant(const Tensor& value) {
  if (!IsDeviceDType(value.dtype())) return Fail(NotOnDevices(value.dtype()));
  if (value.size() > 1 && IsUniform(value)) {
    return Broadcast(Constant(value.Reshaped({value.size()})->Row(0)), value.shape());
  }
  return Add({.dtype = value.dtype(), .shape = value.shape(), .constant = value});
}

NodeId Program::Scalar(DType dtype, double value) {
  constexpr auto kTypes = internal::kWideFloats | internal::kIntegers | internal::kBools;
  const auto scalar =
      internal::Dispatch(kTypes, dtype, [&]<typename T>() -> absl::StatusOr<Tensor> {
        if constexpr (std::is_integral_v<T>) {
          using Limits = std::numeric_limits<T>;
          if (value >= static_cast<double>(Limits::max())) return Tensor::Scalar(Limits::max());
          if (!(value > static_cast<double>(Limits::min()))) return Tensor::Scalar(Limits::min());
        }
        return Tensor::Scalar(static_cast<T>(value));
      });
  return scalar.ok() ? Constant(*scalar) : Fail(NotOnDevices(dtype));
}

NodeId Program::Zeros(DType dtype, Shape shape) {
  return Broadcast(Scalar(dtype, 0), std::move(shape));
}

void Program::Output(NodeId value, Sharing sharing) {
  const bool per_client = sharing == Sharing::kPerClient;
  if (node(value).per_client && !per_client) {
    Fail(InvalidArgument("a value that differs between clients cannot be written as a shared one"));
  }
  outputs_.push_back({value, per_client});
}

void Program::Update(NodeId input, NodeId value) {
  const Node& old = node(input);
  const bool replaced = std::ranges::any_of(
      outputs_, [&](const ProgramOutput& output) { return output.replaced_input == input; });
  if (old.primitive != Primitive::kInput || replaced) {
    Fail(InvalidArgument("only an input can be updated, and only once"));
  } else if (old.dtype != dtype(value) || old.shape != shape(value)) {
    Fail(InvalidArgument("cannot update ", old.dtype, old.shape, " with ", dtype(value),
                         shape(value)));
  }
  Output(value, old.per_client ? Sharing::kPerClient : Sharing::kShared);
  outputs_.back().replaced_input = input;
}

NodeId Program::Iota(DType dtype, int64_t count) {
  return Cast(Add({.primitive = Primitive::kIota, .dtype = DType::kInt64, .shape = {count}}),
              dtype);
}

NodeId Program::RandomBits(NodeId stream, Shape shape) {
  if (dtype(stream) != DType::kUInt64 || node(stream).shape != Shape{3}) {
    return Fail(InvalidArgument("a random stream must be uint64[3], but is ", dtype(stream),
                                node(stream).shape));
  }
  return Add({Primitive::kRandomBits, DType::kUInt32, std::move(shape), {stream}});
}

NodeId Program::Apply(Function function, std::vector<NodeId> operands) {
  const FunctionInfo& info = InfoOf(function);
  if (std::ssize(operands) != info.arity) {
    return Fail(InvalidArgument(info.name, " takes ", info.arity, " operands"));
  }
  const DType common = dtype(operands.back());
  Shape result;
  for (int i = 0; i < info.arity; ++i) {
    const Node& operand = node(operands[i]);
    const DType wanted = function == Function::kSelect && i == 0 ? DType::kBool : common;
    if (operand.dtype != wanted || !info.Takes(common)) {
      return Fail(InvalidArgument(info.name, " cannot take ", operand.dtype, " as operand ", i,
                                  " when its last is ", common));
    }
    const std::optional<Shape> both = BroadcastShapes(result, operand.shape);
    if (!both) {
      return Fail(
          InvalidArgument(info.name, " cannot broadcast ", result, " with ", operand.shape));
    }
    result = *both;
  }
  for (NodeId& operand : operands) operand = Broadcast(operand, result);
  const bool compares = function == Function::kEqual || function == Function::kLess ||
                        function == Function::kLessEqual;
  return Add({.primitive = Primitive::kApply,
              .dtype = compares ? DType::kBool : common,
              .shape = std::move(result),
              .operands = std::move(operands),
              .function = function});
}

NodeId Program::Cast(NodeId x, DType to) {
  return dtype(x) == to ? x : Add({Primitive::kCast, to, shape(x), {x}});
}

NodeId Program::Bitcast(NodeId x, DType to) {
  const DType from = dtype(x);
  if (ElementSize(from) != ElementSize(to) || from == DType::kBool || to == DType::kBool) {
    return Fail(InvalidArgument("cannot take the bits of ", from, " as ", to));
  }
  if (IsFloating(from) == IsFloating(to)) return Cast(x, to);
  return Add({Primitive::kBitcast, to, shape(x), {x}});
}

}  // namespace muster::gpu
