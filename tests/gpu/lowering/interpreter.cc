#include "tests/gpu/lowering/interpreter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "muster/kernels/random/philox.h"
#include "muster/kernels/support/cast.h"
#include "muster/values/support/dispatch.h"

namespace muster::testing {
namespace {

using gpu::Function;
using gpu::Primitive;

// This holds every integer of 64 bits, and every float, exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);
using Numbers = std::vector<Number>;
using Wide = __int128;

constexpr auto kDeviceTypes = internal::kWideFloats | internal::kIntegers | internal::kBools;

Numbers ToNumbers(const Tensor& tensor) {
  Numbers numbers;
  internal::Dispatch(kDeviceTypes, tensor.dtype(), [&]<typename T>() {
    numbers.assign(tensor.values<T>().begin(), tensor.values<T>().end());
  }).IgnoreError();
  return numbers;
}

Tensor ToTensor(const Numbers& numbers, DType dtype, const Shape& shape) {
  Tensor tensor = *Tensor::Allocate(dtype, shape);
  internal::Dispatch(kDeviceTypes, dtype, [&]<typename T>() {
    for (size_t i = 0; i < numbers.size(); ++i) tensor.mutable_data<T>()[i] = T(numbers[i]);
  }).IgnoreError();
  return tensor;
}

Number Rounded(Number x, DType dtype) {
  return dtype == DType::kFloat32 ? Number{static_cast<float>(x)} : Number{static_cast<double>(x)};
}

Number Wrapped(Wide x, DType dtype) {
  if (dtype == DType::kBool) return static_cast<Number>(x & 1);
  const Wide span = Wide{1} << (8 * ElementSize(dtype));
  x &= span - 1;
  return static_cast<Number>(IsSignedInteger(dtype) && x >= span / 2 ? x - span : x);
}

Number Convert(Number x, DType from, DType to) {
  if (to == DType::kBool) return x != 0 ? 1 : 0;
  if (IsFloating(to)) return Rounded(x, to);
  if (!IsFloating(from)) return Wrapped(static_cast<Wide>(x), to);
  return ToNumbers(*internal::Cast(ToTensor({x}, from, {}), to))[0];
}

// clang-format off
Number OfFloats(Function function, Number a, Number b) {
  switch (function) {
    case Function::kNeg: return -a;
    case Function::kAbs: return std::abs(a);
    case Function::kFloor: return std::floor(a);
    case Function::kCeil: return std::ceil(a);
    case Function::kRound: return std::rint(a);
    case Function::kSqrt: return std::sqrt(a);
    case Function::kExp: return std::exp(a);
    case Function::kExpm1: return std::expm1(a);
    case Function::kLog: return std::log(a);
    case Function::kLog1p: return std::log1p(a);
    case Function::kSin: return std::sin(a);
    case Function::kCos: return std::cos(a);
    case Function::kTanh: return std::tanh(a);
    case Function::kErf: return std::erf(a);
    case Function::kErfc: return std::erfc(a);
    case Function::kAdd: return a + b;
    case Function::kSub: return a - b;
    case Function::kMul: return a * b;
    case Function::kDiv: return a / b;
    case Function::kRem: return std::fmod(a, b);
    case Function::kPow: return std::pow(a, b);
    case Function::kAtan2: return std::atan2(a, b);
    default: throw std::logic_error("no such function of floats");
  }
}

Wide OfIntegers(Function function, Wide a, Wide b, int bits) {
  const auto count = static_cast<int>(std::clamp<Wide>(b, 0, bits - 1));
  switch (function) {
    case Function::kNeg: return -a;
    case Function::kAbs: return a < 0 ? -a : a;
    case Function::kNot: return ~a;
    case Function::kAdd: return a + b;
    case Function::kSub: return a - b;
    case Function::kMul: return Wide{static_cast<uint64_t>(a) * static_cast<uint64_t>(b)};
    case Function::kDiv: return b == 0 ? 0 : a / b;
    case Function::kRem: return b == 0 ? 0 : a % b;
    case Function::kAnd: return a & b;
    case Function::kOr: return a | b;
    case Function::kXor: return a ^ b;
    case Function::kShiftLeft: return a << count;
    case Function::kShiftRight: return a >> count;
    default: throw std::logic_error("no such function of integers");
  }
}

Number Compute(Function function, DType dtype, Number a, Number b, Number c = 0) {
  switch (function) {
    case Function::kMax: return a > b || std::isnan(a) ? a : b;
    case Function::kMin: return a < b || std::isnan(a) ? a : b;
    case Function::kEqual: return a == b ? 1 : 0;
    case Function::kLess: return a < b ? 1 : 0;
    case Function::kLessEqual: return a <= b ? 1 : 0;
    case Function::kSelect: return a != 0 ? b : c;
    default: break;
  }
  if (IsFloating(dtype)) return Rounded(OfFloats(function, a, b), dtype);
  const auto bits = static_cast<int>(8 * ElementSize(dtype));
  return Wrapped(OfIntegers(function, static_cast<Wide>(a), static_cast<Wide>(b), bits), dtype);
}
// clang-format on

class Interpreter {
 public:
  Interpreter(const gpu::Program& program, std::span<const Tensor> inputs)
      : program_(program), values_(program.nodes().size()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      values_[static_cast<size_t>(program.inputs()[i])] = ToNumbers(inputs[i]);
    }
    for (size_t i = 0; i < values_.size(); ++i) {
      const gpu::Node& node = program.nodes()[i];
      if (node.primitive != Primitive::kInput && node.size() > 0) values_[i] = Evaluate(node);
    }
  }

  Tensor TensorOf(gpu::NodeId id) const {
    return ToTensor(values_[static_cast<size_t>(id)], program_.dtype(id), program_.shape(id));
  }

 private:
  // A missing operand reads as the last one.
  const Numbers& Operand(const gpu::Node& node, size_t i) const {
    return values_[static_cast<size_t>(node.operands[std::min(i, node.operands.size() - 1)])];
  }
  const gpu::Node& Source(const gpu::Node& node) const { return program_.node(node.operands[0]); }

  Numbers Evaluate(const gpu::Node& node) const {
    switch (node.primitive) {
      case Primitive::kConstant:
        return ToNumbers(node.constant);
      case Primitive::kReshape:
        return Operand(node, 0);
      case Primitive::kBitcast: {
        Tensor out = *Tensor::Allocate(node.dtype, node.shape);
        std::memcpy(out.mutable_bytes(), TensorOf(node.operands[0]).bytes(), out.byte_size());
        return ToNumbers(out);
      }
      case Primitive::kRandomBits:
        return RandomBits(node);
      case Primitive::kScatter:
        return Scatter(node);
      default: {
        Numbers out(node.size());
        for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = Element(node, i);
        return out;
      }
    }
  }

  Number Element(const gpu::Node& node, int64_t i) const {
    switch (node.primitive) {
      case Primitive::kIota:
        return static_cast<Number>(i);
      case Primitive::kApply:
        return Compute(*node.function, node.dtype, Operand(node, 0)[i], Operand(node, 1)[i],
                       Operand(node, 2)[i]);
      case Primitive::kCast:
        return Convert(Operand(node, 0)[i], Source(node).dtype, node.dtype);
      case Primitive::kView:
        return View(node, i);
      case Primitive::kGather:
        return Gather(node, i);
      case Primitive::kReduce:
        return Reduce(node, i);
      case Primitive::kProduct:
        return Product(node, i);
      default:
        throw std::logic_error("no such primitive");
    }
  }

  Numbers RandomBits(const gpu::Node& node) const {
    const auto word = [&](int i) { return static_cast<uint64_t>(Operand(node, 0)[i]); };
    internal::Philox stream(word(0), absl::MakeUint128(word(2), word(1)));
    Numbers out(node.size());
    for (Number& number : out) number = stream.NextWord();
    return out;
  }

  Number View(const gpu::Node& node, int64_t i) const {
    int64_t source = 0;
    for (size_t axis = 0; axis < node.maps.size(); ++axis) {
      const gpu::AxisMap& map = node.maps[axis];
      int64_t position = map.offset;
      int64_t rest = i;
      for (int own = node.shape.rank() - 1; own >= 0; rest /= node.shape[own--]) {
        position += map.steps[own] * (rest % node.shape[own]);
      }
      const int64_t size = Source(node).shape[axis];
      if (position < 0 || position % map.divisor != 0 || position / map.divisor >= size) {
        return Operand(node, 1)[0];
      }
      source = source * size + position / map.divisor;
    }
    return Operand(node, 0)[source];
  }

  Number Gather(const gpu::Node& node, int64_t i) const {
    const int64_t inner = *node.shape.AxesFrom(node.axis + 1).ElementCount();
    const int64_t size = Source(node).shape[node.axis];
    const Number index = Operand(node, 1)[i];
    if (index < 0 || index >= static_cast<Number>(size)) return 0;
    const int64_t outer = i / inner / node.shape[node.axis];
    return Operand(node, 0)[(outer * size + static_cast<int64_t>(index)) * inner + i % inner];
  }

  Number Reduce(const gpu::Node& node, int64_t i) const {
    const int64_t length = Source(node).shape[1];
    const int64_t inner = Source(node).shape[2];
    Number total = Operand(node, 1)[0];
    for (int64_t j = 0; j < length; ++j) {
      const Number term = Operand(node, 0)[(i / inner * length + j) * inner + i % inner];
      total = Compute(*node.function, node.dtype, total, term);
    }
    return total;
  }

  Number Product(const gpu::Node& node, int64_t i) const {
    const int64_t depth = Source(node).shape[2];
    const int64_t columns = node.shape[2];
    const int64_t row = i / columns;
    Number total = 0;
    for (int64_t k = 0; k < depth; ++k) {
      total += Operand(node, 0)[row * depth + k] *
               Operand(node, 1)[(row / node.shape[1] * depth + k) * columns + i % columns];
    }
    return Rounded(total, node.dtype);
  }

  Numbers Scatter(const gpu::Node& node) const {
    Numbers out = Operand(node, 0);
    const Numbers& indices = Operand(node, 1);
    const int64_t count = std::ssize(indices) / node.shape[0];
    const int64_t width = node.shape[2];
    for (int64_t n = 0; n < std::ssize(indices); ++n) {
      if (indices[n] < 0 || indices[n] >= static_cast<Number>(node.shape[1])) continue;
      const int64_t row = n / count * node.shape[1] + static_cast<int64_t>(indices[n]);
      for (int64_t d = 0; d < width; ++d) {
        Number& target = out[row * width + d];
        const Number update = Operand(node, 2)[n * width + d];
        target = node.function ? Compute(*node.function, node.dtype, target, update) : update;
      }
    }
    return out;
  }

  const gpu::Program& program_;
  std::vector<Numbers> values_;
};

}  // namespace

std::vector<Tensor> Interpret(const gpu::Program& program, std::span<const Tensor> inputs) {
  const Interpreter interpreter(program, inputs);
  std::vector<Tensor> outputs;
  for (const gpu::ProgramOutput& output : program.outputs()) {
    outputs.push_back(interpreter.TensorOf(output.value));
  }
  return outputs;
}

}  // namespace muster::testing
