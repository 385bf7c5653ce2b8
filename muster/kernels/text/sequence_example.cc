// Turns tf.train.SequenceExample messages into tensors: their context, and their lists of steps.
#include <algorithm>
#include <string>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/text/example.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

// One feature list of a batch of examples.
struct FeatureList {
  int64_t Longest() const { return steps.empty() ? 0 : std::ranges::max(steps); }

  absl::StatusOr<Tensor> SparseIndices() const {
    std::vector<int64_t> indices;
    const int64_t* count = column.counts.data();
    for (int64_t example = 0; example < std::ssize(steps); ++example) {
      for (int64_t step = 0; step < steps[example]; ++step, ++count) {
        for (int64_t place = 0; place < *count; ++place) {
          if (batch.rank() > 0) indices.push_back(example);
          indices.insert(indices.end(), {step, place});
        }
      }
    }
    const int64_t rank = batch.rank() + 2;
    return MakeIntegers(DType::kInt64, {std::ssize(indices) / rank, rank}, indices);
  }

  // Shorter lists are padded with zeros.
  absl::StatusOr<Tensor> Dense(const PartialShape& item) const {
    if (!item.fully_known())
      return InvalidArgument("the shape of a step must be known, unlike ", item);
    const int64_t size = *item.sizes().ElementCount();
    for (const int64_t count : column.counts) {
      if (std::max<int64_t>(count, 0) == size) continue;
      return InvalidArgument("a step of the list ", Quote(column.key), " has ",
                             std::max<int64_t>(count, 0), " values for the shape ", item);
    }
    MUSTER_ASSIGN_OR_RETURN(const Tensor values, column.Values());
    MUSTER_ASSIGN_OR_RETURN(
        Tensor out, Tensor::Zeros(column.dtype, JoinShapes({batch, {Longest()}, item.sizes()})));
    const int64_t stride = Longest() * size;
    for (int64_t example = 0, next = 0; example < std::ssize(steps);
         next += steps[example++] * size) {
      CopyElements(values, next, steps[example] * size, out, example * stride);
    }
    return out;
  }

  Shape batch;
  FeatureColumn column;
  std::vector<int64_t> steps;  // For each example.
};

struct SequenceParser {
  static constexpr int kContextKeys = 2;
  static constexpr int kListKeys = 5;
  static constexpr int kMayBeMissing = 8;

  absl::StatusOr<std::vector<FeatureList>> ReadLists(const KernelContext& context) const {
    const auto keys = [&](int i) { return context.input(kListKeys + i).values<std::string>(); };
    MUSTER_ASSIGN_OR_RETURN(std::vector<FeatureColumn> columns,
                            lists.Columns(keys(0), keys(1), keys(2)));
    const Tensor& optional = context.input(kMayBeMissing);
    if (optional.dtype() != DType::kBool || optional.size() != lists.num_dense()) {
      return InvalidArgument("expected a flag for each dense list, but got ",
                             optional.TypeString());
    }
    const Tensor& examples = context.input(0);
    std::vector<FeatureList> read(columns.size(), {examples.shape()});
    for (int64_t example = 0; example < examples.size(); ++example) {
      const auto steps = ReadFeatureLists(examples.data<std::string>()[example], columns);
      MUSTER_RETURN_IF_ERROR(Annotate(steps.status(), "example ", example));
      for (int i = 0; i < std::ssize(columns); ++i) {
        const int dense = i - lists.num_sparse();
        if ((*steps)[i] < 0 && dense >= 0 && dense < lists.num_dense() &&
            !optional.data<bool>()[dense]) {
          return InvalidArgument("the list ", Quote(columns[i].key),
                                 " is required, but not in example ", example);
        }
        read[i].steps.push_back(std::max<int64_t>((*steps)[i], 0));
      }
    }
    for (size_t i = 0; i < columns.size(); ++i) read[i].column = std::move(columns[i]);
    return read;
  }

  absl::Status SetLists(KernelContext& context, const FeatureList* list) const {
    int output = features.num_outputs();
    // Each kind of list has several outputs, and each output is there for all `count` of the kind.
    const auto set = [&](int count, std::initializer_list<absl::StatusOr<Tensor>> parts) {
      int at = output++;
      for (const absl::StatusOr<Tensor>& part : parts) {
        MUSTER_RETURN_IF_ERROR(SetOutput(context, at, part));
        at += count;
      }
      return absl::OkStatus();
    };
    for (int i = 0; i < lists.num_sparse(); ++i, ++list) {
      const Shape shape = JoinShapes({list->batch, {list->Longest(), list->column.Longest()}});
      MUSTER_RETURN_IF_ERROR(set(lists.num_sparse(), {list->SparseIndices(), list->column.Values(),
                                                      Tensor::Vector<int64_t>(shape)}));
    }
    output += 2 * lists.num_sparse();
    for (int i = 0; i < lists.num_dense(); ++i, ++list) {
      MUSTER_RETURN_IF_ERROR(
          set(lists.num_dense(), {list->Dense(lists.dense_shapes[i]),
                                  MakeIntegers(DType::kInt64, list->batch, list->steps)}));
    }
    output += lists.num_dense();
    for (const DType dtype : lists.split_dtypes) {
      MUSTER_RETURN_IF_ERROR(
          set(lists.num_ragged(), {list->column.Values(), RowSplits(list->steps, dtype),
                                   RowSplits(list->column.counts, dtype)}));
      ++list;
    }
    return absl::OkStatus();
  }

  absl::Status operator()(KernelContext& context) const {
    for (int i = 0; i < kMayBeMissing; ++i) {
      MUSTER_RETURN_IF_ERROR(
          ExpectDType(context.input(i), DType::kString, "examples, names and keys"));
    }
    const auto keys = [&](int i) { return context.input(kContextKeys + i).values<std::string>(); };
    MUSTER_RETURN_IF_ERROR(features.Parse(context, keys(0), keys(1), keys(2)));
    MUSTER_ASSIGN_OR_RETURN(const std::vector<FeatureList> read, ReadLists(context));
    return SetLists(context, read.data());
  }

  ExampleSchema features;
  ExampleSchema lists;
};

absl::StatusOr<Kernel> MakeSequenceParser(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(ExampleSchema features,
                          ExampleSchema::Read(node, "context_", "Tcontext_dense"));
  MUSTER_ASSIGN_OR_RETURN(ExampleSchema lists,
                          ExampleSchema::Read(node, "feature_list_", "feature_list_dense_types"));
  if (node.num_outputs() !=
      features.num_outputs() + lists.num_outputs() + lists.num_dense() + lists.num_ragged()) {
    return InvalidArgument("the attributes disagree on the number of features");
  }
  return SequenceParser{std::move(features), std::move(lists)};
}

}  // namespace

void AddSequenceExampleOps(OpTable& ops) {
  ops.Add("ParseSequenceExampleV2",
          "serialized, debug_name, context_sparse_keys, context_dense_keys, context_ragged_keys, "
          "feature_list_sparse_keys, feature_list_dense_keys, feature_list_ragged_keys, "
          "feature_list_dense_missing_assumed_empty, context_dense_defaults*Tcontext_dense -> "
          "context_sparse_indices*Ncontext_sparse, context_sparse_values*context_sparse_types, "
          "context_sparse_shapes*Ncontext_sparse, context_dense_values*Tcontext_dense, "
          "context_ragged_values*context_ragged_value_types, "
          "context_ragged_row_splits*context_ragged_split_types, "
          "feature_list_sparse_indices*Nfeature_list_sparse, "
          "feature_list_sparse_values*feature_list_sparse_types, "
          "feature_list_sparse_shapes*Nfeature_list_sparse, "
          "feature_list_dense_values*feature_list_dense_types, "
          "feature_list_dense_lengths*Nfeature_list_dense, "
          "feature_list_ragged_values*feature_list_ragged_value_types, "
          "feature_list_ragged_outer_splits*feature_list_ragged_split_types, "
          "feature_list_ragged_inner_splits*feature_list_ragged_split_types",
          MakeSequenceParser, {.shape_from_data = true});
}

}  // namespace muster::internal
