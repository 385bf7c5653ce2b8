// Stages that stack elements into batches, and split them again.

#include <algorithm>
#include <iterator>
#include <numeric>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/support/variants.h"
#include "muster/kernels/variants/composites.h"

namespace muster::internal {
namespace {

struct Padding {
  PartialShape shape;  // An unknown size means the largest in the batch.
  Tensor value;
};

// One component of the elements of a batch, which lie one after another.
struct Column {
  std::span<const Tensor> tensors;
  size_t width;
  size_t index;

  int64_t rows() const { return static_cast<int64_t>(tensors.size() / width); }
  const Tensor& operator[](int64_t row) const { return tensors[row * width + index]; }
};

absl::StatusOr<Tensor> Stack(const Column& column) {
  const Tensor& first = column[0];
  if (first.dtype() == DType::kVariant) {
    return MakeVariantRows(column.rows(), [&](int64_t row) { return column[row]; });
  }
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Allocate(first.dtype(), first.shape().WithLeading(column.rows())));
  for (int64_t row = 0; row < column.rows(); ++row) {
    const Tensor& tensor = column[row];
    if (tensor.dtype() != first.dtype() || tensor.shape() != first.shape()) {
      return InvalidArgument("cannot batch ", first.TypeString(), " with ", tensor.TypeString(),
                             " in component ", column.index, "; padded_batch can");
    }
    CopyElements(tensor, 0, first.size(), out, row * first.size());
  }
  return out;
}

absl::StatusOr<Shape> PaddedShape(const Column& column, const Padding& padding) {
  const Shape& limits = padding.shape.sizes();
  Shape shape = limits;
  for (int64_t row = 0; row < column.rows(); ++row) {
    const Tensor& tensor = column[row];
    bool fits = tensor.dtype() == padding.value.dtype() && tensor.rank() == shape.rank();
    for (int axis = 0; fits && axis < shape.rank(); ++axis) {
      fits = limits[axis] < 0 || tensor.dim(axis) <= limits[axis];
      shape[axis] = std::max(shape[axis], tensor.dim(axis));
    }
    if (!fits) {
      return InvalidArgument("cannot pad ", tensor.TypeString(), " to ", padding.value.dtype(),
                             padding.shape, " in component ", column.index);
    }
  }
  return shape;
}

// Copies `tensor` into the first corner of the block of shape `block` at `offset` in `out`.
void CopyIntoCorner(const Tensor& tensor, const Shape& block, int64_t offset, Tensor& out) {
  const int last = tensor.rank() - 1;
  const int64_t length = last < 0 ? 1 : tensor.dim(last);
  for (int64_t from = 0; from < tensor.size(); from += length) {
    int64_t to = offset;
    int64_t rest = from / length;
    int64_t stride = 1;
    for (int axis = last - 1; axis >= 0; --axis) {
      stride *= block[axis + 1];
      to += rest % tensor.dim(axis) * stride;
      rest /= tensor.dim(axis);
    }
    CopyElements(tensor, from, length, out, to);
  }
}

absl::StatusOr<Tensor> PadAndStack(const Column& column, const Padding& padding) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, PaddedShape(column, padding));
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Allocate(padding.value.dtype(), shape.WithLeading(column.rows())));
  RepeatElement(padding.value, 0, out.size(), out, 0);
  for (int64_t row = 0; row < column.rows(); ++row) {
    CopyIntoCorner(column[row], shape, row * (out.size() / column.rows()), out);
  }
  return out;
}

struct BatchPass {
  Cursor input;
  Integers sizes;  // Taken in turn.
  bool drop_remainder;
  std::vector<Padding> paddings;  // One for each component, or none.
  size_t batches = 0;
  std::vector<Tensor> held;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    const int64_t size = sizes[batches++ % sizes.size()];
    MUSTER_ASSIGN_OR_RETURN(const int64_t rows, Gather(run, size, element));
    if (rows == 0 || (drop_remainder && rows < size)) return false;
    element.resize(held.size() / rows);
    for (size_t i = 0; i < element.size(); ++i) {
      const Column column{held, element.size(), i};
      MUSTER_ASSIGN_OR_RETURN(element[i],
                              paddings.empty() ? Stack(column) : PadAndStack(column, paddings[i]));
    }
    held.clear();
    return true;
  }

  // Reads up to `size` elements into `held`, and gives their number.
  absl::StatusOr<int64_t> Gather(RunContext& run, int64_t size, Element& scratch) {
    held.clear();
    BufferBudget budget;
    size_t width = paddings.size();
    for (int64_t rows = 0; rows < size; ++rows) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, scratch));
      if (!more) return rows;
      if (rows == 0 && paddings.empty()) width = scratch.size();
      if (scratch.size() != width) {
        return InvalidArgument("cannot batch ", width, " components with ", scratch.size());
      }
      MUSTER_RETURN_IF_ERROR(budget.Hold(scratch));
      std::ranges::move(scratch, std::back_inserter(held));
    }
    return size;
  }
};

// Batches of the rows of tensors, as views.
struct BlockPass {
  std::vector<Tensor> columns;
  int64_t size;
  bool drop_remainder;
  int64_t next = 0;

  absl::StatusOr<bool> Next(RunContext& /*run*/, Element& element) {
    const int64_t rows = std::min(size, columns[0].dim(0) - next);
    if (rows == 0 || (drop_remainder && rows < size)) return false;
    element.clear();
    for (const Tensor& column : columns) element.push_back(column.Rows(next, rows));
    next += rows;
    return true;
  }
};

absl::StatusOr<Behavior> Batched(const StagePtr& input, const Tensor& batch_size,
                                 const Tensor& drop_remainder, std::vector<Padding> paddings = {}) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadPositive(batch_size, "batch_size"));
  MUSTER_ASSIGN_OR_RETURN(const bool drop, ReadScalar<bool>(drop_remainder, "drop_remainder"));
  int64_t count = input->cardinality();
  if (count > 0) count = count / size + (drop || count % size == 0 ? 0 : 1);
  const std::vector<Tensor>& columns = input->behavior().columns;
  if (!columns.empty() && paddings.empty()) {
    return Behavior{Passes<BlockPass>(columns, size, drop), count};
  }
  return Behavior{Passes<BatchPass>(input, Integers{size}, drop, std::move(paddings)), count};
}

const Tensor& LastInput(const KernelContext& context) {
  return context.input(context.num_inputs() - 1);
}

absl::StatusOr<Behavior> Batch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  if (context.num_inputs() > 3) MUSTER_RETURN_IF_ERROR(CheckParallelism(context.input(2)));
  return Batched(input, context.input(1), LastInput(context));
}

absl::StatusOr<Padding> ReadPadding(const Tensor& shape, const Tensor& value) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(shape, 1, "each padded shape"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(value, 0, "each padding value"));
  MUSTER_ASSIGN_OR_RETURN(const Integers sizes, ReadIntegers(shape, "each padded shape"));
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < -1; })) {
    return InvalidArgument("the padded shape ", shape, " has a negative size");
  }
  return Padding{Shape(sizes), value};
}

absl::StatusOr<StageMaker> LoadPaddedBatch(NodeInfo& node) {
  const int width = CountTypes(node, "Toutput_types");
  if (node.num_inputs() != 3 + 2 * width) {
    return InvalidArgument("it needs a padded shape for each of its ", width, " components");
  }
  return [width](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    std::vector<Padding> paddings(width);
    for (int i = 0; i < width; ++i) {
      MUSTER_ASSIGN_OR_RETURN(paddings[i],
                              ReadPadding(context.input(2 + i), context.input(2 + width + i)));
    }
    return Batched(input, context.input(1), LastInput(context), std::move(paddings));
  };
}

absl::StatusOr<StageMaker> LoadMapAndBatch(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto function, UnboundFunction::Load(node, "f", "Targuments", 1));
  const bool preserve = node.Get("preserve_cardinality", false);
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    MUSTER_RETURN_IF_ERROR(CheckParallelism(context.input(function.end_input() + 1)));
    return Batched(Stage::Inner(MapOver(input, function.Bind(context), preserve)),
                   context.input(function.end_input()), LastInput(context));
  };
}

// Every element of each tensor is an entry, zero or not.
struct SparseBatchPass {
  Cursor input;
  int64_t size;
  Shape limits;  // A negative size means the largest in the batch.

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    std::vector<SparseTensor> rows;
    BufferBudget budget;
    while (std::ssize(rows) < size) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
      if (!more) break;
      if (element.size() != 1)
        return InvalidArgument("a sparse batch takes elements of one tensor");
      MUSTER_RETURN_IF_ERROR(budget.Hold(element));
      MUSTER_ASSIGN_OR_RETURN(rows.emplace_back(), AsSparse(element[0]));
      MUSTER_RETURN_IF_ERROR(ExpectSameDType(rows[0].values, element[0]));
    }
    if (rows.empty()) return false;
    MUSTER_ASSIGN_OR_RETURN(SparseTensor batch, StackSparse(rows));
    element = {Pack(std::move(batch))};
    return true;
  }

  absl::StatusOr<SparseTensor> AsSparse(const Tensor& dense) const {
    SparseTensor sparse;
    MUSTER_ASSIGN_OR_RETURN(sparse.shape, PaddedShape({{&dense, 1}, 1, 0}, {limits, dense}));
    std::vector<int64_t> positions(dense.size());
    std::iota(positions.begin(), positions.end(), 0);
    MUSTER_ASSIGN_OR_RETURN(sparse.indices, ExpandPositions(positions, dense.shape()));
    MUSTER_ASSIGN_OR_RETURN(sparse.values, dense.Reshaped({dense.size()}));
    return sparse;
  }
};

absl::StatusOr<Behavior> SparseBatch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadPositive(context.input(1), "batch_size"));
  MUSTER_ASSIGN_OR_RETURN(const Padding rows, ReadPadding(context.input(2), context.input(1)));
  const int64_t count = input->cardinality();
  return Behavior{Passes<SparseBatchPass>(input, size, rows.shape.sizes()),
                  count > 0 ? (count - 1) / size + 1 : count};
}

struct UnbatchPass {
  Cursor input;
  Element batch;
  int64_t rows = 0;
  int64_t next = 0;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (next == rows) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, batch));
      if (!more) return false;
      MUSTER_ASSIGN_OR_RETURN(rows, CountRows(batch));
      next = 0;
    }
    element.clear();
    for (const Tensor& column : batch) element.push_back(RowOf(column, next));
    ++next;
    return true;
  }
};

// The batch size that the stage's node declares, or 0.
int64_t DeclaredBatchSize(const Stage& stage) {
  if (stage.node() == nullptr) return 0;
  const auto attr = stage.node()->attrs.find("output_shapes");
  if (attr == stage.node()->attrs.end()) return 0;
  const auto* shapes = attr->second.As<std::vector<Attr>>();
  if (shapes == nullptr) return 0;
  for (const Attr& item : *shapes) {
    const auto* shape = item.As<PartialShape>();
    if (shape != nullptr && !shape->sizes().empty() && shape->sizes()[0] >= 0) {
      return shape->sizes()[0];
    }
  }
  return 0;
}

absl::StatusOr<Behavior> Unbatch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  int64_t count = input->cardinality();
  const int64_t size = DeclaredBatchSize(*input);
  if (count >= 0 && (size == 0 || __builtin_mul_overflow(count, size, &count))) {
    count = kUnknownCount;
  }
  return Behavior{Passes<UnbatchPass>(input), count};
}

absl::StatusOr<Behavior> Rebatch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(Behavior rows, Unbatch(context));
  MUSTER_ASSIGN_OR_RETURN(const Integers sizes, ReadIntegers(context.input(1), "batch_sizes"));
  MUSTER_ASSIGN_OR_RETURN(const bool drop, ReadScalar<bool>(context.input(2), "drop_remainder"));
  if (sizes.empty() || std::ranges::min(sizes) < 1) {
    return InvalidArgument("the batch sizes must be positive, but are ", context.input(1));
  }
  return Behavior{Passes<BatchPass>(Stage::Inner(std::move(rows)), sizes, drop)};
}

}  // namespace

void AddBatchingStages(OpTable& ops) {
  AddStage(ops, "BatchDatasetV2", "input_dataset, batch_size, drop_remainder", Batch);
  AddStage(ops, "ParallelBatchDataset",
           "input_dataset, batch_size, num_parallel_calls, drop_remainder", Batch);
  AddStage(ops, "PaddedBatchDatasetV2",
           "input_dataset, batch_size, padded_shapes*N, padding_values*Toutput_types, "
           "drop_remainder",
           LoadPaddedBatch);
  AddStage(ops, "MapAndBatchDataset",
           "input_dataset, other_arguments*Targuments, batch_size, num_parallel_calls, "
           "drop_remainder",
           LoadMapAndBatch);
  AddStage(ops, "DenseToSparseBatchDataset", "input_dataset, batch_size, row_shape", SparseBatch);
  AddStage(ops, "UnbatchDataset", "input_dataset", Unbatch);
  AddStage(ops, "RebatchDatasetV2", "input_dataset, batch_sizes, drop_remainder", Rebatch);
}

}  // namespace muster::internal
