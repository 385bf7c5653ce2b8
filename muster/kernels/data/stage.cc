#include "muster/kernels/data/stage.h"

#include <algorithm>

#include "muster/base/limits.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/seeded_streams.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/variants.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

// Datasets and functions can run inside one another, so stages count towards RunContext::depth.
constexpr int kStagesPerLevel = 32;

class OutermostPass final : public Iterator {
 public:
  OutermostPass(const Stage& stage, int levels, bool is_iterator)
      : cursor_(stage), levels_(levels), is_iterator_(is_iterator) {}

  absl::StatusOr<bool> Next(RunContext& run, Element& element) override {
    if (run.depth + levels_ > GetLimits().max_call_depth) {
      return ResourceExhausted(
          "datasets and functions lie too deep inside one another (max-call-depth)");
    }
    const UsingStreams streams(run, is_iterator_ ? &streams_ : run.seeded_streams);
    const int outer = std::exchange(run.depth, run.depth + levels_);
    absl::StatusOr<bool> more = UnderMemoryLimit([&] { return cursor_.Next(run, element); });
    run.depth = outer;
    return more;
  }

 private:
  Cursor cursor_;
  int levels_;
  bool is_iterator_;  // If not, it is a part of another stage's pass.
  SeededStreams streams_;
};

struct ListPass {
  std::shared_ptr<const std::vector<Tensor>> tensors;
  size_t width;
  size_t next = 0;

  absl::StatusOr<bool> Next(RunContext& /*run*/, Element& element) {
    if (next == tensors->size()) return false;
    const std::span<const Tensor> components = std::span(*tensors).subspan(next, width);
    element.assign(components.begin(), components.end());
    next += width;
    return true;
  }
};

struct RowsPass {
  std::vector<Tensor> columns;
  int64_t rows;
  int64_t next = 0;

  absl::StatusOr<bool> Next(RunContext& /*run*/, Element& element) {
    if (next == rows) return false;
    element.clear();
    element.reserve(columns.size());
    for (const Tensor& column : columns) element.push_back(RowOf(column, next));
    ++next;
    return true;
  }
};

size_t HeldBytes(std::span<const Tensor> tensors) {
  // An element without components costs memory too.
  size_t bytes = tensors.empty() ? sizeof(Tensor) : 0;
  for (const Tensor& tensor : tensors) bytes += sizeof(Tensor) + tensor.MemorySize();
  return bytes;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Stage>> Stage::Make(Behavior behavior,
                                                   std::shared_ptr<const StageNode> node,
                                                   std::vector<Tensor> inputs) {
  auto stage = std::make_shared<Stage>(std::move(behavior));
  for (const Tensor& tensor : inputs) {
    if (const auto* input = tensor.object<Stage>()) {
      stage->depth_ = std::max(stage->depth_, input->depth_ + 1);
      stage->size_ += input->size_;
      stage->behavior_.may_end |= input->behavior_.may_end;
    }
  }
  if (stage->depth_ > kMaxDepth || stage->size_ > kMaxSize) {
    return ResourceExhausted("a dataset may chain ", kMaxDepth, " stages and have ", kMaxSize,
                             " in all, but this one chains ", stage->depth_, " and has ",
                             stage->size_);
  }
  stage->node_ = std::move(node);
  stage->inputs_ = std::move(inputs);
  return stage;
}

Stage::~Stage() {
  behavior_ = {};
  ReleaseObjects(inputs_);
}

std::unique_ptr<Iterator> Stage::Iterate() const {
  return std::make_unique<OutermostPass>(*this, 1 + depth_ / kStagesPerLevel, /*is_iterator=*/true);
}

std::unique_ptr<Iterator> Stage::IterateWithin() const {
  return std::make_unique<OutermostPass>(*this, 1 + depth_ / kStagesPerLevel,
                                         /*is_iterator=*/false);
}

void Stage::Rewind() const {
  if (behavior_.rewind) behavior_.rewind();
  for (const Tensor& tensor : inputs_) {
    if (const auto* input = tensor.object<Stage>()) input->Rewind();
  }
}

absl::StatusOr<StagePtr> ReadStage(const Tensor& tensor) {
  if (StagePtr stage = tensor.shared_object<Stage>()) return stage;
  return InvalidArgument("expected a dataset, but got ", tensor.TypeString());
}

absl::StatusOr<bool> Cursor::Next(RunContext& run, Element& element) {
  if (run.cancel.cancelled()) return run.cancel.status();
  if (ended()) return false;
  absl::StatusOr<bool> more = iterator_->Next(run, element);
  if (more.ok() && !*more) iterator_.reset();
  return more;
}

absl::StatusOr<bool> Cursor::Skip(RunContext& run, int64_t count) {
  Element dropped;
  for (; count > 0 && !ended(); --count) MUSTER_RETURN_IF_ERROR(Next(run, dropped).status());
  return !ended();
}

Behavior ListOf(std::vector<Tensor> tensors, size_t width) {
  const auto count = static_cast<int64_t>(tensors.size() / width);
  return {Passes<ListPass>(std::make_shared<const std::vector<Tensor>>(std::move(tensors)), width),
          count};
}

absl::StatusOr<int64_t> CountRows(std::span<const Tensor> columns) {
  if (columns.empty()) return InvalidArgument("there must be at least one component");
  const Shape first = ShapeOf(columns[0]);
  for (const Tensor& column : columns) {
    const Shape shape = ShapeOf(column);
    if (shape.empty()) return InvalidArgument("a component is a scalar, and so has no rows");
    if (shape[0] == first[0]) continue;
    return InvalidArgument("the components differ in their number of rows: ", first, " and ",
                           shape);
  }
  return first[0];
}

Behavior RowsOf(std::vector<Tensor> columns) {
  const int64_t rows = ShapeOf(columns[0])[0];
  Behavior behavior{Passes<RowsPass>(columns, rows), rows};
  if (std::ranges::count(columns, DType::kVariant, &Tensor::dtype) == 0) {
    behavior.columns = std::move(columns);
  }
  return behavior;
}

absl::Status BufferBudget::Hold(std::span<const Tensor> tensors) {
  const size_t bytes = bytes_ + HeldBytes(tensors);
  if (bytes > kMaxBytes) {
    return ResourceExhausted("a dataset stage may hold back at most ", kMaxBytes >> 30,
                             " GiB of elements; use a smaller buffer or batch");
  }
  bytes_ = bytes;
  return absl::OkStatus();
}

void BufferBudget::Release(std::span<const Tensor> tensors) { bytes_ -= HeldBytes(tensors); }

void AddStage(OpTable& ops, std::string name, std::string_view inputs, StageFactory factory) {
  const auto load = [factory = std::move(factory)](NodeInfo& info) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(StageMaker maker, factory(info));
    auto node =
        std::make_shared<const StageNode>(StageNode{info.op(), info.attrs(), GraphOf(info)});
    return [maker = std::move(maker), node = std::move(node)](KernelContext& context) {
      MUSTER_ASSIGN_OR_RETURN(Behavior behavior, maker(context));
      MUSTER_ASSIGN_OR_RETURN(
          std::shared_ptr<Stage> stage,
          Stage::Make(std::move(behavior), node, CopyInputs(context, 0, context.num_inputs())));
      return SetResult(context, Tensor::Variant(std::move(stage)));
    };
  };
  ops.Add(std::move(name), Concat(inputs, " -> handle"), load,
          {.effect = OpEffect::kReadOnly,
           .duration = OpDuration::kUnbounded,
           .output = OpOutput::kDataset});
}

void AddStage(OpTable& ops, std::string name, std::string_view inputs, StageMaker maker) {
  AddStage(ops, std::move(name), inputs,
           [maker = std::move(maker)](NodeInfo&) -> absl::StatusOr<StageMaker> { return maker; });
}

void MarkExternal(OpTable& ops, const std::string& name) {
  Op op = *ops.Find(name);
  op.traits.external = true;
  ops.Put(name, std::move(op));
}

std::vector<Tensor> CopyInputs(const KernelContext& context, int first, int last) {
  std::vector<Tensor> inputs;
  inputs.reserve(last - first);
  for (int i = first; i < last; ++i) inputs.push_back(context.input(i));
  return inputs;
}

absl::StatusOr<int64_t> ReadPositive(const Tensor& tensor, std::string_view what) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t value, ReadScalar<int64_t>(tensor, what));
  if (value < 1) return InvalidArgument(what, " must be positive, but is ", value);
  return value;
}

absl::StatusOr<Tensor> ScalarAs(DType dtype, int64_t value) {
  return Dispatch(kReals | kBools, dtype, [&]<typename T>() -> absl::StatusOr<Tensor> {
    using Wide = std::conditional_t<kIsNarrowFloat<T>, float, T>;
    return Tensor::Scalar(T(static_cast<Wide>(value)));
  });
}

void AddUnusedResource(OpTable& ops, const std::string& name) {
  const auto make = [name](KernelContext& context) {
    return SetResult(context, Tensor::Resource(std::make_shared<UnusedResource>(name)));
  };
  ops.Add(name, "-> handle", make,
          {.effect = OpEffect::kStateful, .output = OpOutput::kAnonymousResource});
}

}  // namespace muster::internal
