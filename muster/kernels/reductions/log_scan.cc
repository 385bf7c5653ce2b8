// Running sums of numbers that are given, and wanted, as logarithms.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/reductions/reduction_ops.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

double LogAddExp(double a, double b) {
  if (std::isinf(a) && a == b) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

struct LogScan {
  void Run(double* line, int64_t length, int64_t stride) const {
    double total = -std::numeric_limits<double>::infinity();
    for (int64_t i = 0; i < length; ++i) {
      double& element = line[(reverse ? length - 1 - i : i) * stride];
      const double before = std::exchange(total, LogAddExp(total, element));
      element = exclusive ? before : total;
    }
  }

  absl::Status operator()(KernelContext& context) const {
    const Tensor& input = context.input(0);
    if (!IsFloating(input.dtype())) return UnsupportedDType(input.dtype());
    MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "the axis"));
    MUSTER_ASSIGN_OR_RETURN(const int64_t given, ReadInteger(context.input(1), "the axis"));
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, input.rank()));
    MUSTER_ASSIGN_OR_RETURN(Tensor x, Cast(input, DType::kFloat64));
    x.MakeUnique();
    const AxisSplit split = AxisSplit::Around(x.shape(), axis);
    for (int64_t block = 0; block < x.size(); block += split.length * split.inner) {
      for (int64_t i = 0; i < split.inner; ++i) {
        Run(x.mutable_data<double>() + block + i, split.length, split.inner);
      }
    }
    return SetResult(context, Cast(std::move(x), input.dtype()));
  }

  bool exclusive;
  bool reverse;
};

}  // namespace

void AddLogScanOps(OpTable& ops) {
  ops.Add("CumulativeLogsumexp", "x, axis -> out", [](NodeInfo& node) -> Kernel {
    return LogScan{node.Get("exclusive", false), node.Get("reverse", false)};
  });
}

}  // namespace muster::internal
