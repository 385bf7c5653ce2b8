// Ops that pack ragged and sparse tensors into variants, and unpack them.

#include <algorithm>
#include <numeric>

#include "muster/kernels/data/stage.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/support/variants.h"
#include "muster/kernels/variants/composites.h"
#include "muster/kernels/variants/variant_ops.h"

namespace muster::internal {
namespace {

// The rows of all the tensors, which have rank 1 or more. One without rows may have any shape.
absl::StatusOr<Tensor> JoinRows(DType dtype, std::span<const Tensor> parts) {
  std::optional<Shape> row;
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    if (part.dim(0) == 0) continue;
    if (!row) row = part.shape().AxesFrom(1);
    if (part.shape().AxesFrom(1) != *row || __builtin_add_overflow(rows, part.dim(0), &rows)) {
      return InvalidArgument("cannot join ", part.TypeString(), " to rows of shape ", *row);
    }
  }
  if (!row) row = parts.empty() ? Shape() : parts[0].shape().AxesFrom(1);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, row->WithLeading(rows)));
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    CopyElements(part, 0, part.size(), out, offset);
    offset += part.size();
  }
  return out;
}

Ragged RaggedRow(const Ragged& ragged, int64_t row) {
  if (ragged.splits.empty()) return {{}, ragged.values.Row(row)};
  int64_t first = ragged.splits[0][row];
  int64_t last = ragged.splits[0][row + 1];
  Ragged out{.splits_dtype = ragged.splits_dtype};
  for (const Splits& all : std::span(ragged.splits).subspan(1)) {
    Splits& part = out.splits.emplace_back(all.begin() + first, all.begin() + last + 1);
    first = part.front();
    last = part.back();
    for (int64_t& split : part) split -= first;
  }
  out.values = ragged.values.Rows(first, last - first);
  return out;
}

absl::StatusOr<Kernel> LoadPackRagged(NodeInfo& node) {
  return [batched = node.Get<bool>("batched_input")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Ragged ragged,
                            Ragged::Read(CopyInputs(context, 0, context.num_inputs())));
    if (!batched) return SetResult(context, Pack(std::move(ragged)));
    MUSTER_RETURN_IF_ERROR(ExpectMinRank(ragged.values, 1, "the values"));
    return SetResult(context, MakeVariantRows(ragged.rows(), [&](int64_t row) {
                       return Pack(RaggedRow(ragged, row));
                     }));
  };
}

// The parts have `levels` - 1 levels of splits, or none if `levels` is 0.
absl::StatusOr<Ragged> StackRagged(std::vector<Ragged> parts, DType dtype, int levels) {
  Ragged out{std::vector<Splits>(levels, Splits{0})};
  std::vector<Tensor> values;
  for (Ragged& part : parts) {
    if (levels == 0) {
      MUSTER_ASSIGN_OR_RETURN(part.values,
                              part.values.Reshaped(part.values.shape().WithLeading(1)));
    } else {
      MUSTER_RETURN_IF_ERROR(ExpectMinRank(part.values, 1, "each row"));
      part.splits.insert(part.splits.begin(), Splits{0, part.rows()});
    }
    for (int level = 0; level < levels; ++level) {
      Splits& all = out.splits[level];
      const int64_t base = all.back();
      for (const int64_t split : std::span(part.splits[level]).subspan(1)) {
        if (__builtin_add_overflow(base, split, &all.emplace_back())) {
          return InvalidArgument("the ragged tensors have too many rows");
        }
      }
    }
    values.push_back(std::move(part.values));
  }
  MUSTER_ASSIGN_OR_RETURN(out.values, JoinRows(dtype, values));
  return out;
}

// Each axis of variants becomes a level of splits; but with no levels left, one becomes a plain
// axis.
absl::StatusOr<Ragged> UnpackRagged(const Tensor& variant, DType dtype, int levels) {
  if (const auto* packed = variant.object<Packed<Ragged>>()) {
    const Ragged& ragged = packed->value;
    if (ragged.values.dtype() == dtype && std::ssize(ragged.splits) == std::max(levels, 0)) {
      return ragged;
    }
  } else if (const auto* axis = variant.object<VariantRows>(); axis != nullptr && levels >= 0) {
    std::vector<Ragged> parts;
    for (const Tensor& row : axis->rows) {
      MUSTER_ASSIGN_OR_RETURN(parts.emplace_back(), UnpackRagged(row, dtype, levels - 1));
    }
    return StackRagged(std::move(parts), dtype, levels);
  }
  return InvalidArgument("expected a packed ", dtype, " tensor of ragged rank ",
                         std::max(levels, 0));
}

absl::StatusOr<Kernel> LoadUnpackRagged(NodeInfo& node) {
  const int levels = node.Get<int>("output_ragged_rank");
  const auto dtype = node.Get<DType>("Tvalues");
  const auto splits_dtype = node.Get("Tsplits", DType::kInt64);
  if (levels > Tensor::kMaxRank)
    return InvalidArgument("a ragged rank of ", levels, " is too high");
  return [=](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Ragged ragged, UnpackRagged(context.input(0), dtype, levels));
    for (int level = 0; level < levels; ++level) {
      const Splits& splits = ragged.splits[level];
      MUSTER_ASSIGN_OR_RETURN(Tensor out, MakeIntegers(splits_dtype, {std::ssize(splits)}, splits));
      context.SetOutput(level, std::move(out));
    }
    context.SetOutput(levels, std::move(ragged.values));
    return absl::OkStatus();
  };
}

// Joins the gradients of the values of each packed row. A row that has none gets zeros.
absl::StatusOr<Kernel> LoadPackRaggedGradient(NodeInfo& node) {
  return [dtype = node.Get<DType>("Tvalues")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Integers splits, ReadIntegers(context.input(1), "row_splits"));
    MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(2), "dense_values_shape"));
    const auto* const axis = context.input(0).object<VariantRows>();
    const std::vector<Tensor> rows = axis != nullptr ? axis->rows : std::vector{context.input(0)};
    if (axis == nullptr && !shape.empty()) splits = {0, shape[0]};
    if (shape.empty() || splits.size() != rows.size() + 1 || splits.front() != 0 ||
        splits.back() != shape[0] || !std::ranges::is_sorted(splits)) {
      return InvalidArgument("row_splits do not divide the shape ", shape, " into ", rows.size());
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(dtype, shape));
    const int64_t width = out.size() > 0 ? out.size() / shape[0] : 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const auto* const packed = rows[i].object<Packed<Ragged>>();
      if (packed == nullptr) continue;
      const Tensor& values = packed->value.values;
      if (values.dtype() != dtype || values.size() != (splits[i + 1] - splits[i]) * width) {
        return InvalidArgument("the gradient ", values.TypeString(), " does not fit row ", i);
      }
      CopyElements(values, 0, values.size(), out, splits[i] * width);
    }
    return SetResult(context, std::move(out));
  };
}

// Packs each row of the first axis on its own.
absl::StatusOr<Tensor> PackSparseRows(const SparseTensor& sparse) {
  if (sparse.shape.rank() < 2) return InvalidArgument("cannot unbatch the shape ", sparse.shape);
  std::vector<int64_t> order(sparse.count());
  std::iota(order.begin(), order.end(), 0);
  const auto row_of = [&](int64_t entry) { return sparse.index(entry)[0]; };
  std::ranges::stable_sort(order, {}, row_of);
  if (!order.empty() && (row_of(order[0]) < 0 || row_of(order.back()) >= sparse.shape[0])) {
    return InvalidArgument("an index lies outside the shape ", sparse.shape);
  }
  const Shape shape = sparse.shape.AxesFrom(1);
  return MakeVariantRows(sparse.shape[0], [&](int64_t row) -> absl::StatusOr<Tensor> {
    const std::span<const int64_t> entries = std::ranges::equal_range(order, row, {}, row_of);
    SparseTensor part{.shape = shape};
    MUSTER_ASSIGN_OR_RETURN(part.values, TakeRows(sparse.values, entries));
    MUSTER_ASSIGN_OR_RETURN(part.indices,
                            Tensor::Allocate(DType::kInt64, {part.count(), shape.rank()}));
    auto* index = part.indices.mutable_data<int64_t>();
    for (const int64_t entry : entries) {
      index = std::ranges::copy(sparse.index(entry).subspan(1), index).out;
    }
    return Pack(std::move(part));
  });
}

absl::StatusOr<Kernel> LoadPackSparse(NodeInfo& node) {
  if (node.Get("out_type", DType::kString) != DType::kVariant) {
    return Unimplemented("a sparse tensor can be serialized only with out_type=tf.variant");
  }
  return [batched = node.op() == "SerializeManySparse"](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(SparseTensor sparse, SparseTensor::Read(context, 0));
    return SetResult(context, batched ? PackSparseRows(sparse) : Pack(std::move(sparse)));
  };
}

absl::StatusOr<SparseTensor> UnpackSparse(const Tensor& variant, DType dtype, int depth = 0) {
  const auto* const packed = variant.object<Packed<SparseTensor>>();
  if (packed != nullptr && packed->value.values.dtype() == dtype) return packed->value;
  const auto* const axis = variant.object<VariantRows>();
  if (axis == nullptr || axis->rows.empty() || depth == Tensor::kMaxRank) {
    return InvalidArgument("expected at least one sparse ", dtype, " tensor, packed in a variant");
  }
  std::vector<SparseTensor> parts;
  for (const Tensor& row : axis->rows) {
    MUSTER_ASSIGN_OR_RETURN(parts.emplace_back(), UnpackSparse(row, dtype, depth + 1));
  }
  return StackSparse(parts);
}

absl::StatusOr<Kernel> LoadUnpackSparse(NodeInfo& node) {
  return [dtype = node.Get<DType>("dtype")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, UnpackSparse(context.input(0), dtype));
    return SetResults(context,
                      {sparse.indices, sparse.values, Tensor::Vector<int64_t>(sparse.shape)});
  };
}

}  // namespace

absl::StatusOr<Ragged> Ragged::Read(std::span<const Tensor> parts) {
  if (parts.empty()) return InvalidArgument("a ragged tensor lacks its values");
  const int levels = static_cast<int>(parts.size()) - 1;
  Ragged ragged{std::vector<Splits>(levels), parts[levels]};
  if (ElementSize(ragged.values.dtype()) == 0) {
    return InvalidArgument("cannot pack values of dtype ", ragged.values.dtype());
  }
  if (levels == 0) return ragged;
  ragged.splits_dtype = parts[0].dtype();
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(ragged.values, 1, "the values"));
  int64_t inner_rows = ragged.values.dim(0);
  for (int level = levels - 1; level >= 0; --level) {
    MUSTER_ASSIGN_OR_RETURN(const Integers splits, ReadIntegers(parts[level], "the splits"));
    if (splits.empty() || splits[0] != 0 || splits.back() != inner_rows ||
        !std::ranges::is_sorted(splits)) {
      return InvalidArgument("the splits ", parts[level], " do not rise from 0 to ", inner_rows);
    }
    ragged.splits[level].assign(splits.begin(), splits.end());
    inner_rows = std::ssize(splits) - 1;
  }
  return ragged;
}

absl::StatusOr<SparseTensor> StackSparse(std::span<const SparseTensor> parts) {
  Shape shape = parts[0].shape;
  std::vector<int64_t> indices;
  std::vector<Tensor> values;
  for (int64_t row = 0; row < std::ssize(parts); ++row) {
    const SparseTensor& part = parts[row];
    if (part.shape.rank() != shape.rank()) {
      return InvalidArgument("cannot batch the shapes ", parts[0].shape, " and ", part.shape);
    }
    std::ranges::transform(shape, part.shape, shape.begin(), std::ranges::max);
    for (int64_t entry = 0; entry < part.count(); ++entry) {
      indices.push_back(row);
      std::ranges::copy(part.index(entry), std::back_inserter(indices));
    }
    values.push_back(part.values);
  }
  SparseTensor out{.shape = shape.WithLeading(std::ssize(parts))};
  MUSTER_ASSIGN_OR_RETURN(out.values, JoinRows(values[0].dtype(), values));
  MUSTER_ASSIGN_OR_RETURN(out.indices,
                          MakeIntegers(DType::kInt64, {out.count(), out.shape.rank()}, indices));
  return out;
}

void AddCompositeOps(OpTable& ops) {
  ops.Add("RaggedTensorToVariant", "rt_nested_splits*, rt_dense_values -> encoded_ragged",
          LoadPackRagged);
  ops.Add("RaggedTensorToVariantGradient",
          "encoded_ragged_grad, row_splits, dense_values_shape -> dense_values_grad",
          LoadPackRaggedGradient);
  ops.Add("RaggedTensorFromVariant",
          "encoded_ragged -> output_nested_splits*output_ragged_rank, output_dense_values",
          LoadUnpackRagged, {.shape_from_data = true});
  for (const char* name : {"SerializeSparse", "SerializeManySparse"}) {
    ops.Add(name, "indices, values, shape -> serialized_sparse", LoadPackSparse);
  }
  ops.Add("DeserializeSparse", "serialized_sparse -> sparse_indices, sparse_values, sparse_shape",
          LoadUnpackSparse, {.shape_from_data = true});
}

}  // namespace muster::internal
