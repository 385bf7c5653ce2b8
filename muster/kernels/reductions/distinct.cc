// Ops that pick out elements: the distinct ones, those missing from a list, and those that are
// true.
#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/kernels/reductions/positions.h"
#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/reductions/reduction_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

// The slices of a tensor along one axis, as keys that are equal just when the slices are.
class Slices {
 public:
  static absl::StatusOr<Slices> Of(const Tensor& x, int axis) {
    if (!IsPlain(x.dtype()) && x.dtype() != DType::kString) return UnsupportedDType(x.dtype());
    if (IsComplex(x.dtype())) return UnsupportedDType(x.dtype());
    MUSTER_ASSIGN_OR_RETURN(Tensor values,
                            Cast(x, IsFloating(x.dtype()) ? DType::kFloat64 : x.dtype()));
    return Slices(std::move(values), AxisSplit::Around(x.shape(), axis),
                  ElementSize(x.dtype()) == 2);
  }

  // False if the slice holds NaN, and so equals none.
  bool ReadKey(int64_t slice, std::string& key) const {
    key.clear();
    for (int64_t block = 0; block < split_.outer && split_.inner > 0; ++block) {
      const int64_t first = (block * split_.length + slice) * split_.inner;
      for (int64_t i = first; i < first + split_.inner; ++i) {
        if (!AppendElement(i, key)) return false;
      }
    }
    return true;
  }

 private:
  Slices(Tensor values, AxisSplit split, bool zeros_differ)
      : values_(std::move(values)), split_(split), zeros_differ_(zeros_differ) {}

  bool AppendElement(int64_t index, std::string& key) const {
    const auto append = [&](const void* bytes, size_t size) {
      key.append(static_cast<const char*>(bytes), size);
    };
    if (values_.dtype() == DType::kString) {
      const std::string& text = values_.data<std::string>()[index];
      const size_t length = text.size();
      append(&length, sizeof(length));
      key += text;
    } else if (values_.dtype() == DType::kFloat64) {
      double value = values_.data<double>()[index];
      if (value == 0 && !zeros_differ_) value = 0;
      if (std::isnan(value)) return false;
      append(&value, sizeof(value));
    } else {
      const size_t size = ElementSize(values_.dtype());
      append(values_.bytes() + index * size, size);
    }
    return true;
  }

  Tensor values_;
  AxisSplit split_;
  bool zeros_differ_;  // TensorFlow tells 0 from -0 in 16-bit floats alone.
};

absl::StatusOr<Tensor> GatherSlices(const Tensor& x, int axis, std::span<const int64_t> slices) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(slices);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(x.dtype(), std::move(shape)));
  const AxisSplit split = AxisSplit::Around(x.shape(), axis);
  for (int64_t block = 0, next = 0; next < out.size(); ++block) {
    for (const int64_t slice : slices) {
      CopyElements(x, (block * split.length + slice) * split.inner, split.inner, out, next);
      next += split.inner;
    }
  }
  return out;
}

absl::Status SetPositions(KernelContext& context, int output, Tensor positions, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(positions, NarrowPositions(std::move(positions), dtype));
  context.SetOutput(output, std::move(positions));
  return absl::OkStatus();
}

// Without an axis, the input must be a vector.
absl::StatusOr<int> ReadUniqueAxis(const KernelContext& context) {
  if (context.num_inputs() > 1) {
    const Tensor& axis = context.input(1);
    MUSTER_RETURN_IF_ERROR(ExpectRank(axis, 1, "the axis"));
    if (axis.size() > 0) {
      MUSTER_ASSIGN_OR_RETURN(const int64_t given, ReadInteger(axis, "the axis"));
      return NormalizeAxis(given, context.input(0).rank());
    }
  }
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 1, "the input"));
  return 0;
}

absl::Status Unique(KernelContext& context, DType index_type) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const int axis, ReadUniqueAxis(context));
  MUSTER_ASSIGN_OR_RETURN(const Slices slices, Slices::Of(x, axis));
  MUSTER_ASSIGN_OR_RETURN(Tensor groups, Tensor::Allocate(DType::kInt64, {x.dim(axis)}));
  absl::flat_hash_map<std::string, int64_t> group_of_key;
  std::vector<int64_t> firsts;
  std::vector<int64_t> counts;
  std::string key;
  for (int64_t i = 0; i < groups.size(); ++i) {
    const int64_t fresh = std::ssize(firsts);
    const int64_t group =
        slices.ReadKey(i, key) ? group_of_key.try_emplace(key, fresh).first->second : fresh;
    if (group == fresh) {
      firsts.push_back(i);
      counts.push_back(0);
    }
    ++counts[group];
    groups.mutable_data<int64_t>()[i] = group;
  }
  MUSTER_RETURN_IF_ERROR(SetResult(context, GatherSlices(x, axis, firsts)));
  if (context.num_outputs() > 2) {
    MUSTER_RETURN_IF_ERROR(SetPositions(context, 2, Tensor::Vector<int64_t>(counts), index_type));
  }
  return SetPositions(context, 1, std::move(groups), index_type);
}

absl::Status ListDiff(KernelContext& context, DType index_type) {
  const Tensor& x = context.input(0);
  const Tensor& y = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(x, y));
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 1, "x"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(y, 1, "y"));
  MUSTER_ASSIGN_OR_RETURN(const Slices xs, Slices::Of(x, 0));
  MUSTER_ASSIGN_OR_RETURN(const Slices ys, Slices::Of(y, 0));
  absl::flat_hash_map<std::string, int64_t> position_in_y;
  std::string key;
  for (int64_t i = 0; i < y.size(); ++i) {
    if (ys.ReadKey(i, key)) position_in_y.try_emplace(key, i);
  }
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (!xs.ReadKey(i, key) || !position_in_y.contains(key)) kept.push_back(i);
  }
  MUSTER_RETURN_IF_ERROR(SetResult(context, GatherSlices(x, 0, kept)));
  return SetPositions(context, 1, Tensor::Vector<int64_t>(kept), index_type);
}

absl::StatusOr<Tensor> IsNonzero(const Tensor& x) {
  static const BinaryOp& not_equal = *FindBinaryOp("NotEqual");
  if (x.dtype() == DType::kBool) return x;
  if (!IsNumeric(x.dtype())) return UnsupportedDType(x.dtype());
  MUSTER_ASSIGN_OR_RETURN(Tensor zero, Tensor::Zeros(x.dtype(), {}));
  return Apply(not_equal, x, std::move(zero));
}

absl::Status Where(KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(0), 1, "the input"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor mask, IsNonzero(context.input(0)));
  const int64_t count = std::ranges::count(mask.values<bool>(), true);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kInt64, {count, mask.rank()}));
  int64_t* next = out.mutable_data<int64_t>();
  Integers index(mask.rank());
  for (const bool chosen : mask.values<bool>()) {
    if (chosen) next = std::ranges::copy(index, next).out;
    for (int axis = mask.rank() - 1; axis >= 0 && ++index[axis] == mask.dim(axis); --axis) {
      index[axis] = 0;
    }
  }
  return SetResult(context, std::move(out));
}

template <absl::Status (*kRun)(KernelContext&, DType)>
Kernel WithIndexType(NodeInfo& node) {
  return [dtype = node.Get("out_idx", DType::kInt32)](KernelContext& context) {
    return kRun(context, dtype);
  };
}

}  // namespace

void AddDistinctOps(OpTable& ops) {
  ops.Add("Unique", "x -> y, idx", WithIndexType<Unique>, {.shape_from_data = true});
  ops.Add("UniqueV2", "x, axis -> y, idx", WithIndexType<Unique>, {.shape_from_data = true});
  ops.Add("UniqueWithCounts", "x -> y, idx, count", WithIndexType<Unique>,
          {.shape_from_data = true});
  ops.Add("UniqueWithCountsV2", "x, axis -> y, idx, count", WithIndexType<Unique>,
          {.shape_from_data = true});
  ops.Add("ListDiff", "x, y -> out, idx", WithIndexType<ListDiff>, {.shape_from_data = true});
  ops.Add("Where", "input -> index", Where, {.shape_from_data = true});
}

}  // namespace muster::internal
