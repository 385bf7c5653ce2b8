// Ops that check, report, or read the clock.

#include <atomic>
#include <cmath>
#include <memory>

#include "muster/base/support/escape.h"
#include "muster/base/support/log.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/run_context.h"
#include "muster/kernels/control/control_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

// As TensorFlow shows an assertion's data: a message as it is, and anything else cut short.
std::string Summarize(const Tensor& data, int64_t limit) {
  constexpr size_t kLongestMessage = 500;
  if (data.dtype() == DType::kString && data.rank() == 0) {
    return EscapeForOneLine(
        std::string_view(data.scalar<std::string>()).substr(0, kLongestMessage));
  }
  constexpr int64_t kMostElements = 100;
  return data.ToString(limit < 0 || limit > kMostElements ? kMostElements : limit);
}

// Of the inputs after the first.
std::string SummarizeData(const KernelContext& context, int64_t limit) {
  constexpr int kMostData = 12;
  std::string text;
  for (int i = 1; i < context.num_inputs() && i <= kMostData; ++i) {
    text += Concat(" [", Summarize(context.input(i), limit), "]");
  }
  return text;
}

absl::StatusOr<Kernel> MakeAssert(NodeInfo& node) {
  return [limit = node.Get<int64_t>("summarize", 3)](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const bool holds, ReadScalar<bool>(context.input(0), "the condition"));
    if (holds) return absl::OkStatus();
    return InvalidArgument("assertion failed:", SummarizeData(context, limit));
  };
}

absl::StatusOr<Kernel> MakeCheckNumerics(NodeInfo& node) {
  return [message = node.Get<std::string>("message")](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    bool has_nan = false;
    bool has_infinity = false;
    MUSTER_RETURN_IF_ERROR(Dispatch(kFloats, x.dtype(), [&]<typename T>() {
      using Wide = std::conditional_t<kIsNarrowFloat<T>, float, T>;
      for (const T& element : x.values<T>()) {
        has_nan |= std::isnan(static_cast<Wide>(element));
        has_infinity |= std::isinf(static_cast<Wide>(element));
      }
    }));
    if (!has_nan && !has_infinity) return SetResult(context, context.TakeInput(0));
    return InvalidArgument(Quote(message), ": the tensor has ", has_infinity ? "Inf" : "",
                           has_infinity && has_nan ? " and " : "", has_nan ? "NaN" : "", " values");
  };
}

absl::StatusOr<Kernel> MakeEnsureShape(NodeInfo& node) {
  return [shape = node.Get<PartialShape>("shape")](KernelContext& context) {
    if (shape.Accepts(context.input(0).shape())) return SetResult(context, context.TakeInput(0));
    return InvalidArgument("expected the shape ", shape, ", but got ", context.input(0).shape());
  };
}

// Whatever stream the graph asks for, the text goes to the log.
absl::Status Print(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const std::string text,
                          ReadScalar<std::string>(context.input(0), "the text"));
  LogInfo("print: ", text);
  return absl::OkStatus();
}

absl::StatusOr<Kernel> MakePrint(NodeInfo& node) {
  const auto stream = node.Get<std::string>("output_stream", "stderr");
  if (!stream.starts_with("file://")) return Kernel(Print);
  return Unimplemented("a graph may not write files, so it cannot print to ", Quote(stream),
                       "; leave out output_stream");
}

// The older op, which passes its first input on. `first_n` counts the lines of all clients
// together, for as long as the graph stays loaded.
absl::StatusOr<Kernel> MakePrintAndPass(NodeInfo& node) {
  return [message = node.Get<std::string>("message", ""), limit = node.Get<int64_t>("summarize", 3),
          most = node.Get<int64_t>("first_n", -1),
          runs = std::make_shared<std::atomic<int64_t>>(0)](KernelContext& context) {
    if (most < 0 || (*runs < most && (*runs)++ < most)) {
      LogInfo("print: ", message + SummarizeData(context, limit));
    }
    return SetResult(context, context.TakeInput(0));
  };
}

absl::Status ToBool(KernelContext& context) {
  const Tensor& x = context.input(0);
  if (x.rank() > 0) return SetResult(context, Tensor::Scalar(x.size() > 0));
  if (x.dtype() == DType::kString) {
    return SetResult(context, Tensor::Scalar(!x.scalar<std::string>().empty()));
  }
  return SetResult(context, Cast(x, DType::kBool));
}

absl::Status Timestamp(KernelContext& context) {
  return SetResult(context, Tensor::Scalar(RunOf(context).clock.Read()));
}

}  // namespace

void AddCheckOps(OpTable& ops) {
  constexpr OpTraits kPrints = {.effect = OpEffect::kStateful, .external = true};
  ops.Add("Assert", "condition, data* ->", MakeAssert,
          {.effect = OpEffect::kControl, .duration = OpDuration::kBrief});
  ops.Add("CheckNumerics", "tensor -> output", MakeCheckNumerics, {.elementwise = true});
  ops.Add("CheckNumericsV2", "tensor -> output", MakeCheckNumerics, {.elementwise = true});
  ops.Add("ToBool", "input -> output", ToBool);
  ops.Add("Print", "input, data* -> output", MakePrintAndPass, kPrints);
  ops.Add("EnsureShape", "input -> output", MakeEnsureShape, {.elementwise = true});
  ops.Add("PrintV2", "input ->", MakePrint, kPrints);
  ops.Add("Timestamp", "-> ts", Timestamp, OpEffect::kReadsClock);
}

}  // namespace muster::internal
