#include "muster/kernels/fusion/elementwise_sweep.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "muster/engine/support/run_context.h"
#include "muster/kernels/math/vector_width.h"

namespace muster::internal {
namespace {

constexpr int64_t kTile = 512;
// Waking another thread pays only for about this many elements.
constexpr int64_t kTaskSize = int64_t{128} << 10;

template <typename Combine>
void Scaled(const float* x, float scale, const float* y, float* out, int64_t count) {
  MUSTER_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; ++i) out[i] = Combine()(x[i], scale * y[i]);
}

BinaryRow Float32Row(const BinaryOp& op) { return op.loops[DType::kFloat32].row; }

const Tensor* FindModel(std::span<const Tensor> operands) {
  const Tensor* model = operands.data();
  for (const Tensor& operand : operands) {
    if (operand.dtype() != DType::kFloat32) return nullptr;
    if (model->size() == 1 && (operand.size() != 1 || operand.rank() > model->rank())) {
      model = &operand;
    }
  }
  for (const Tensor& operand : operands) {
    if (operand.size() == 1 ? operand.rank() > model->rank() : operand.shape() != model->shape()) {
      return nullptr;
    }
  }
  return model;
}

}  // namespace

Sweep::Sweep(const Chain& chain, std::span<const Tensor> operands) : model_(FindModel(operands)) {
  if (model_ != nullptr && Compile(chain, operands)) {
    size_ = model_->size();
  } else {
    model_ = nullptr;
  }
}

bool Sweep::Compile(const Chain& chain, std::span<const Tensor> operands) {
  using enum Place::Kind;
  std::array<Place, Chain::kMaxValues> places;
  int value = 0;
  for (const Tensor& operand : operands) {
    places[value++] = {operand.size() == 1 ? kSingle : kOperand, 0, operand.data<float>()};
  }
  uint32_t busy_scratch = 0;
  int previous_step = -1;  // That of the latest instruction.
  for (int index = 0; index < std::ssize(chain.steps()); ++index, ++value) {
    const Chain::Step& step = chain.steps()[index];
    Instruction next{.x = places[step.x], .y = places[step.y]};
    if (step.unary != nullptr) {
      next.unary = step.unary->loops[DType::kFloat32].row;
    } else if (step.binary->broadcasts || (next.x.kind != kSingle && next.y.kind != kSingle)) {
      next.binary = Float32Row(*step.binary);
    } else {
      return false;
    }
    if (next.x.kind == kSingle && next.y.kind == kSingle) {
      Execute(next, next.x.elements, next.y.elements, &singles_[value], 1);
      places[value] = {kSingle, 0, &singles_[value]};
      continue;
    }
    for (const int read : {step.x, step.y}) {
      if (places[read].kind == kScratch && chain.last_reader(read) == index) {
        busy_scratch &= ~(1U << places[read].scratch);
      }
    }
    next.out = {chain.last_reader(value) < 0 ? kResult : kScratch, std::countr_one(busy_scratch)};
    busy_scratch |= 1U << next.out.scratch;
    places[value] = next.out;
    if (previous_step >= 0 && chain.last_reader(chain.num_operands() + previous_step) == index &&
        TryMerge(instructions_[num_instructions_ - 1], next)) {
      --num_instructions_;
    }
    instructions_[num_instructions_++] = next;
    previous_step = index;
  }
  single_result_ = places[value - 1].elements;
  return true;
}

// A weight update is bound by loads and stores, so its product should stay in a register.
bool Sweep::TryMerge(const Instruction& product, Instruction& next) {
  using enum Place::Kind;
  static const BinaryRow kMul = Float32Row(*FindBinaryOp("Mul"));
  static const BinaryRow kAdd = Float32Row(*FindBinaryOp("AddV2"));
  static const BinaryRow kSub = Float32Row(*FindBinaryOp("Sub"));
  if (product.binary != kMul || (product.x.kind != kSingle && product.y.kind != kSingle)) {
    return false;
  }
  const auto is_product = [&](const Place& place) {
    return place.kind == kScratch && place.scratch == product.out.scratch;
  };
  const Place other = is_product(next.x) ? next.y : next.x;
  if (other.kind == kSingle || is_product(other)) return false;
  if (next.binary != kAdd && (next.binary != kSub || is_product(next.x))) return false;
  const bool scale_first = product.x.kind == kSingle;
  next = {.scaled = next.binary == kAdd ? Widest<&Scaled<std::plus<>>>()
                                        : Widest<&Scaled<std::minus<>>>(),
          .scale = *(scale_first ? product.x : product.y).elements,
          .x = other,
          .y = scale_first ? product.y : product.x,
          .out = next.out};
  return true;
}

void Sweep::Execute(const Instruction& instruction, const float* x, const float* y, float* out,
                    int64_t count) {
  const auto step = [](const Place& place) { return place.kind == Place::Kind::kSingle ? 0 : 1; };
  if (instruction.scaled != nullptr) {
    instruction.scaled(x, instruction.scale, y, out, count);
  } else if (instruction.binary != nullptr) {
    instruction.binary(x, step(instruction.x), y, step(instruction.y), out, count);
  } else {
    instruction.unary(x, out, count);
  }
}

void Sweep::RunRange(int64_t first, int64_t end, float* out) const {
  using enum Place::Kind;
  alignas(64) std::array<std::array<float, kTile>, Chain::kMaxSteps> scratch;
  // A lone instruction needs no scratch, and so no tiles.
  const int64_t tile = num_instructions_ == 1 ? end - first : kTile;
  for (; first < end; first += tile) {
    const auto locate = [&](const Place& place) -> const float* {
      if (place.kind == kScratch) return scratch[place.scratch].data();
      return place.kind == kSingle ? place.elements : place.elements + first;
    };
    for (const Instruction& next : std::span(instructions_).first(num_instructions_)) {
      Execute(next, locate(next.x), locate(next.y),
              next.out.kind == kResult ? out + first : scratch[next.out.scratch].data(),
              std::min(tile, end - first));
    }
  }
}

void Sweep::Run(RunContext& run, float* out) const {
  if (size_ == 1) {
    *out = *single_result_;
  } else if (size_ < 2 * kTaskSize) {
    RunRange(0, size_, out);
  } else {
    run.ParallelFor((size_ + kTaskSize - 1) / kTaskSize, [&](int64_t task) {
      RunRange(task * kTaskSize, std::min(size_, (task + 1) * kTaskSize), out);
    });
  }
}

}  // namespace muster::internal
