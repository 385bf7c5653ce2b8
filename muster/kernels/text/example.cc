// Ops that turn tf.train.Example messages into dense, sparse and ragged tensors.
#include "muster/kernels/text/example.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/text/example_reader.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

absl::Status CheckFeatureDTypes(std::span<const DType> dtypes) {
  for (const DType dtype : dtypes) {
    if (dtype != DType::kFloat32 && dtype != DType::kInt64 && dtype != DType::kString) {
      return InvalidArgument("a feature cannot have dtype ", dtype);
    }
  }
  return absl::OkStatus();
}

bool IsPadded(const PartialShape& shape) {
  return !shape.sizes().empty() && shape.sizes()[0] == PartialShape::kUnknown;
}

// A dense feature's shape, without the axis that is padded.
Shape FixedPart(const PartialShape& shape) {
  return shape.sizes().AxesFrom(IsPadded(shape) ? 1 : 0);
}

absl::Status AddColumns(Keys keys, std::span<const DType> dtypes,
                        std::vector<FeatureColumn>& columns) {
  if (keys.size() != dtypes.size()) {
    return InvalidArgument("there are ", keys.size(), " keys for ", dtypes.size(), " features");
  }
  for (size_t i = 0; i < keys.size(); ++i) columns.push_back({.key = keys[i], .dtype = dtypes[i]});
  return absl::OkStatus();
}

Shape Joined(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

// `batch` is the shape of the tensor of examples. An empty `fallback` makes the feature required.
absl::StatusOr<Tensor> FixedFeature(const FeatureColumn& column, const Shape& batch,
                                    const Shape& shape, const Tensor& fallback) {
  if (fallback.size() > 0 && fallback.shape() != shape) {
    return InvalidArgument("its default must have shape ", shape, ", but has ", fallback.shape());
  }
  const int64_t size = *shape.ElementCount();
  for (size_t i = 0; i < column.counts.size(); ++i) {
    const int64_t count = column.counts[i];
    if (count == FeatureColumn::kMissing) {
      if (fallback.size() == 0) return InvalidArgument("it is required, but not in example ", i);
    } else if (count != size) {
      return InvalidArgument("example ", i, " has ", count, " values for the shape ", shape);
    }
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor values, column.Values());
  if (std::ranges::count(column.counts, FeatureColumn::kMissing) == 0) {
    return std::move(values).Reshaped(Joined(batch, shape));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(column.dtype, Joined(batch, shape)));
  for (int64_t i = 0, next = 0; i < std::ssize(column.counts); ++i) {
    const bool missing = column.counts[i] == FeatureColumn::kMissing;
    CopyElements(missing ? fallback : values, missing ? 0 : next, size, out, i * size);
    if (!missing) next += size;
  }
  return out;
}

// Each example has any number of items of this shape, and is padded to the longest.
absl::StatusOr<Tensor> PaddedFeature(const FeatureColumn& column, const Shape& batch,
                                     const Shape& item, const Tensor& padding) {
  if (padding.size() != 1) {
    return InvalidArgument("its padding must be one value, but has shape ", padding.shape());
  }
  const int64_t item_size = *item.ElementCount();
  for (const int64_t count : column.counts) {
    if (count > 0 && (item_size == 0 || count % item_size != 0)) {
      return InvalidArgument(count, " values are not a whole number of items of shape ", item);
    }
  }
  const int64_t longest = column.Longest();
  const Shape shape = item.WithLeading(longest == 0 ? 0 : longest / item_size);
  MUSTER_ASSIGN_OR_RETURN(const Tensor values, column.Values());
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(column.dtype, Joined(batch, shape)));
  for (int64_t i = 0, next = 0; i < std::ssize(column.counts); ++i) {
    const int64_t count = std::max<int64_t>(column.counts[i], 0);
    CopyElements(values, next, count, out, i * longest);
    RepeatElement(padding, 0, longest - count, out, i * longest + count);
    next += count;
  }
  return out;
}

absl::StatusOr<Tensor> DenseFeature(const FeatureColumn& column, const Shape& batch,
                                    const PartialShape& shape, const Tensor& fallback) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(fallback, column.dtype, "its default"));
  return (IsPadded(shape) ? PaddedFeature : FixedFeature)(column, batch, FixedPart(shape),
                                                          fallback);
}

absl::StatusOr<Tensor> SparseIndices(const FeatureColumn& column, const Shape& batch) {
  std::vector<int64_t> indices;
  for (int64_t example = 0; example < std::ssize(column.counts); ++example) {
    for (int64_t position = 0; position < column.counts[example]; ++position) {
      if (batch.rank() > 0) indices.push_back(example);
      indices.push_back(position);
    }
  }
  const int64_t rank = batch.rank() + 1;
  return MakeIntegers(DType::kInt64, {std::ssize(indices) / rank, rank}, indices);
}

// The dense features' defaults are the last inputs.
absl::Status SetFeatures(KernelContext& context, const ExampleSchema& schema,
                         std::span<const FeatureColumn> columns) {
  const Shape& batch = context.input(0).shape();
  const FeatureColumn* column = columns.data();
  const int sparse = schema.num_sparse();
  for (int i = 0; i < sparse; ++i, ++column) {
    MUSTER_RETURN_IF_ERROR(SetOutput(context, i, SparseIndices(*column, batch)));
    MUSTER_RETURN_IF_ERROR(SetOutput(context, sparse + i, column->Values()));
    context.SetOutput(2 * sparse + i, Tensor::Vector<int64_t>(Joined(batch, {column->Longest()})));
  }
  int output = 3 * sparse;
  for (int i = 0; i < schema.num_dense(); ++i, ++column, ++output) {
    const Tensor& fallback = context.input(context.num_inputs() - schema.num_dense() + i);
    const absl::Status status =
        SetOutput(context, output, DenseFeature(*column, batch, schema.dense_shapes[i], fallback));
    if (!status.ok())
      return InvalidArgument("feature ", Quote(column->key), ": ", status.message());
  }
  for (int i = 0; i < schema.num_ragged(); ++i, ++column, ++output) {
    MUSTER_RETURN_IF_ERROR(SetOutput(context, output, column->Values()));
    MUSTER_RETURN_IF_ERROR(SetOutput(context, output + schema.num_ragged(),
                                     RowSplits(column->counts, schema.split_dtypes[i])));
  }
  return absl::OkStatus();
}

absl::StatusOr<ExampleSchema> ReadSchema(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(ExampleSchema schema, ExampleSchema::Read(node));
  if (node.num_outputs() == schema.num_outputs() &&
      (node.op() == "ParseExampleV2" || schema.num_ragged() == 0))
    return schema;
  return InvalidArgument("the attributes disagree on the number of features");
}

absl::StatusOr<Kernel> MakeParseExample(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(ExampleSchema schema, ReadSchema(node));
  return [schema = std::move(schema)](KernelContext& context) {
    for (int i = 1; i <= 4; ++i) {
      MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(i), DType::kString, "names and keys"));
    }
    const Tensor& names = context.input(1);
    if (names.size() > 0) MUSTER_RETURN_IF_ERROR(ExpectSameShape(context.input(0), names));
    const auto keys = [&](int input) { return context.input(input).values<std::string>(); };
    return schema.Parse(context, keys(2), keys(3), keys(4));
  };
}

absl::StatusOr<Kernel> MakeParseSingleExample(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(ExampleSchema schema, ReadSchema(node));
  return
      [schema = std::move(schema), sparse = node.Get<std::vector<std::string>>("sparse_keys", {}),
       dense = node.Get<std::vector<std::string>>("dense_keys", {})](KernelContext& context) {
        MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "serialized"));
        return schema.Parse(context, sparse, dense, {});
      };
}

}  // namespace

absl::StatusOr<ExampleSchema> ExampleSchema::Read(NodeInfo& node, std::string_view prefix,
                                                  std::string_view dense_attr) {
  const auto dtypes = [&](std::string_view name) {
    return node.Get<std::vector<DType>>(Concat(prefix, name), {});
  };
  ExampleSchema schema = {
      .sparse_dtypes = dtypes("sparse_types"),
      .dense_dtypes = node.Get<std::vector<DType>>(dense_attr, {}),
      .dense_shapes = node.Get<std::vector<PartialShape>>(Concat(prefix, "dense_shapes"), {}),
      .ragged_dtypes = dtypes("ragged_value_types"),
      .split_dtypes = dtypes("ragged_split_types")};
  if (schema.dense_shapes.size() != schema.num_dense() ||
      schema.split_dtypes.size() != schema.num_ragged()) {
    return InvalidArgument("the attributes disagree on the number of features");
  }
  for (const auto* list : {&schema.sparse_dtypes, &schema.dense_dtypes, &schema.ragged_dtypes}) {
    MUSTER_RETURN_IF_ERROR(CheckFeatureDTypes(*list));
  }
  for (const PartialShape& shape : schema.dense_shapes) {
    if (!shape.has_rank() || !FixedPart(shape).ElementCount()) {
      return InvalidArgument("only the first size of a feature may be unknown, unlike in ", shape);
    }
  }
  return schema;
}

absl::StatusOr<std::vector<FeatureColumn>> ExampleSchema::Columns(Keys sparse, Keys dense,
                                                                  Keys ragged) const {
  std::vector<FeatureColumn> columns;
  MUSTER_RETURN_IF_ERROR(AddColumns(sparse, sparse_dtypes, columns));
  MUSTER_RETURN_IF_ERROR(AddColumns(dense, dense_dtypes, columns));
  MUSTER_RETURN_IF_ERROR(AddColumns(ragged, ragged_dtypes, columns));
  return columns;
}

absl::Status ExampleSchema::Parse(KernelContext& context, Keys sparse, Keys dense,
                                  Keys ragged) const {
  const Tensor& examples = context.input(0);
  if (examples.dtype() != DType::kString || examples.rank() > 1) {
    return InvalidArgument("expected a string or a vector of them, got ", examples.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<FeatureColumn> columns, Columns(sparse, dense, ragged));
  for (int64_t i = 0; i < examples.size(); ++i) {
    MUSTER_RETURN_IF_ERROR(
        Annotate(ReadExample(examples.data<std::string>()[i], columns), "example ", i));
  }
  return SetFeatures(context, *this, columns);
}

void AddExampleOps(OpTable& ops) {
  constexpr std::string_view kOutputs =
      " -> sparse_indices*num_sparse, sparse_values*sparse_types, sparse_shapes*num_sparse, "
      "dense_values*Tdense";
  ops.Add(
      "ParseExampleV2",
      Concat("serialized, names, sparse_keys, dense_keys, ragged_keys, dense_defaults*Tdense",
             kOutputs, ", ragged_values*ragged_value_types, ragged_row_splits*ragged_split_types"),
      MakeParseExample, {.shape_from_data = true});
  ops.Add("ParseSingleExample", Concat("serialized, dense_defaults*Tdense", kOutputs),
          MakeParseSingleExample, {.shape_from_data = true});
}

}  // namespace muster::internal
