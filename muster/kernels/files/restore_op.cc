// The op that reads tensors from one of TensorFlow's checkpoints.

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/files/bundle_reader.h"
#include "muster/kernels/files/file_ops.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

struct ShapeAndSlice {
  // The sizes of the whole tensor, and then each axis's start and length, or "-" for all of it. So
  // "4 6 0,2:-" is the first two rows of a 4 by 6 matrix.
  static absl::StatusOr<ShapeAndSlice> Parse(const std::string& text) {
    const auto refusal = [&] { return InvalidArgument(Quote(text), " is no shape and slice"); };
    std::vector<absl::string_view> words = absl::StrSplit(text, ' ');
    if (words.size() < 2) return refusal();
    ShapeAndSlice parsed;
    for (const absl::string_view axis : absl::StrSplit(words.back(), ':')) {
      Extent& extent = parsed.slice.emplace_back();
      if (axis == "-") continue;
      const std::pair<absl::string_view, absl::string_view> numbers =
          absl::StrSplit(axis, absl::MaxSplits(',', 1));
      if (!absl::SimpleAtoi(numbers.first, &extent.start) ||
          !absl::SimpleAtoi(numbers.second, &extent.length) || extent.length < 0) {
        return refusal();
      }
    }
    words.pop_back();
    for (const absl::string_view word : words) {
      int64_t size = 0;
      if (!absl::SimpleAtoi(word, &size)) return refusal();
      parsed.shape.push_back(size);
    }
    return parsed;
  }

  Shape shape;
  Slice slice;
};

absl::StatusOr<Tensor> RestoreOne(const RunContext& run, BundleReader& reader,
                                  const std::string& name, const std::string& part, DType dtype) {
  if (part.empty()) return reader.Read(run, name, dtype);
  MUSTER_ASSIGN_OR_RETURN(const ShapeAndSlice wanted, ShapeAndSlice::Parse(part));
  return reader.ReadSlice(run, name, dtype, wanted.shape, wanted.slice);
}

absl::Status ExpectStrings(const Tensor& tensor, size_t count, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(tensor, DType::kString, what));
  if (std::cmp_equal(tensor.size(), count) && tensor.rank() <= 1) return absl::OkStatus();
  return InvalidArgument(what, " must hold ", count, " strings, but is ", tensor.TypeString());
}

absl::Status Restore(KernelContext& context, const std::vector<DType>& dtypes) {
  MUSTER_RETURN_IF_ERROR(ExpectStrings(context.input(0), 1, "prefix"));
  MUSTER_RETURN_IF_ERROR(ExpectStrings(context.input(1), dtypes.size(), "tensor_names"));
  MUSTER_RETURN_IF_ERROR(ExpectStrings(context.input(2), dtypes.size(), "shape_and_slices"));
  const auto& prefix = context.input(0).scalar<std::string>();
  MUSTER_ASSIGN_OR_RETURN(auto index, BundleIndex::Read(RunOf(context), prefix));
  BundleReader reader(std::move(index));
  for (int i = 0; i < context.num_outputs(); ++i) {
    if (!context.wants_output(i)) continue;
    const std::string& name = context.input(1).data<std::string>()[i];
    const std::string& part = context.input(2).data<std::string>()[i];
    absl::StatusOr<Tensor> tensor = RestoreOne(RunOf(context), reader, name, part, dtypes[i]);
    MUSTER_RETURN_IF_ERROR(
        Annotate(tensor.status(), "tensor ", Quote(name), " of the checkpoint ", Quote(prefix)));
    context.SetOutput(i, *std::move(tensor));
  }
  return absl::OkStatus();
}

absl::StatusOr<Kernel> MakeRestore(NodeInfo& node) {
  return [dtypes = node.Get<std::vector<DType>>("dtypes")](KernelContext& context) {
    return Restore(context, dtypes);
  };
}

}  // namespace

void AddRestoreOp(OpTable& ops) {
  ops.Add("RestoreV2", "prefix, tensor_names, shape_and_slices -> tensors*dtypes", MakeRestore,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded, .external = true});
}

}  // namespace muster::internal
