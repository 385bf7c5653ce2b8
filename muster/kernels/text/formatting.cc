// Ops that print tensors as text.
#include <algorithm>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

// A number as one of the few types that are printed.
template <typename T>
auto Printable(const T& number) {
  if constexpr (kIsNarrowFloat<T>) {
    return static_cast<float>(number);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(number);
  } else {
    return number;
  }
}

std::string Printf(const std::string& format, const absl::FormatArg& argument) {
  std::string text;
  const bool fits = absl::FormatUntyped(&text, absl::UntypedFormatSpec(format), {argument});
  return fits ? text : std::string();
}

template <typename T>
std::string FormatElement(const std::string& format, const T& element) {
  if constexpr (std::is_same_v<T, bool>) {
    return element ? "true" : "false";
  } else if constexpr (kIsComplex<T>) {
    return Concat("(", FormatElement(format, element.real()), ",",
                  FormatElement(format, element.imag()), ")");
  } else {
    return Printf(format, absl::FormatArg(Printable(element)));
  }
}

struct AsString {
  static constexpr int64_t kMaxDigits = 1 << 16;

  // The printf format for this dtype.
  absl::StatusOr<std::string> Format(DType dtype) const {
    const std::string start = width < 0 ? Concat("%", fill) : Concat("%", fill, width);
    if (IsFloating(dtype) || IsComplex(dtype)) {
      const char conversion = shortest ? 'g' : scientific ? 'e' : 'f';
      return precision < 0 ? start + conversion : Concat(start, ".", precision, conversion);
    }
    if (scientific || shortest || precision >= 0) {
      return InvalidArgument("scientific, shortest and precision do not apply to ", dtype);
    }
    return start + (dtype == DType::kString ? 's' : IsUnsignedInteger(dtype) ? 'u' : 'd');
  }

  absl::Status operator()(KernelContext& context) const {
    const Tensor& input = context.input(0);
    MUSTER_ASSIGN_OR_RETURN(const std::string format, Format(input.dtype()));
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, input.shape()));
    MUSTER_RETURN_IF_ERROR(Dispatch(kAllElements, input.dtype(), [&]<typename T>() {
      auto* text = out.mutable_data<std::string>();
      for (const T& element : input.values<T>()) *text++ = FormatElement(format, element);
    }));
    return SetResult(context, std::move(out));
  }

  int64_t precision;
  bool scientific;
  bool shortest;
  int64_t width;
  std::string fill;
};

absl::StatusOr<Kernel> MakeAsString(NodeInfo& node) {
  AsString style = {.precision = node.Get<int64_t>("precision", -1),
                    .scientific = node.Get("scientific", false),
                    .shortest = node.Get("shortest", false),
                    .width = node.Get<int64_t>("width", -1),
                    .fill = node.Get<std::string>("fill", "")};
  if (style.scientific && style.shortest) {
    return InvalidArgument("scientific and shortest cannot both be set");
  }
  if (style.fill.size() > 1 || style.fill.find_first_not_of(" +-0#") != std::string::npos) {
    return InvalidArgument("fill must be a printf flag, but is ", Quote(style.fill));
  }
  if (std::max(style.width, style.precision) > AsString::kMaxDigits) {
    return InvalidArgument("width and precision are limited to ", AsString::kMaxDigits);
  }
  return style;
}

// With the digits that any such float keeps, or with all if those would not read back as it.
template <typename T>
std::string FloatText(T number) {
  const std::string brief = absl::StrFormat("%.*g", std::numeric_limits<T>::digits10, number);
  double read = 0;
  if (absl::SimpleAtod(brief, &read) && static_cast<T>(read) == number) return brief;
  return absl::StrFormat("%.*g", std::numeric_limits<T>::max_digits10, number);
}

// Prints a tensor as tf.print does: NumPy's layout, without the middle of a long axis.
class Summary {
 public:
  // `edge` is how many entries to show at either end of an axis, or negative for all.
  Summary(const Tensor& tensor, int64_t edge, std::string& out)
      : tensor_(tensor),
        edge_(edge < 0 ? tensor.size() : std::min(edge, tensor.size())),
        out_(out) {}

  // The part at `position` among those whose first axis is `axis`. Recurs once an axis.
  void Append(int axis, int64_t position) {
    if (edge_ == 0 && tensor_.dtype() == DType::kBool) return;  // Nor does TensorFlow show these.
    if (axis == tensor_.rank()) {
      out_ += edge_ == 0 ? "..." : ElementText(position);
      return;
    }
    const int64_t size = tensor_.dim(axis);
    out_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0 || edge_ == 0) AppendGap(axis);
      if (i == edge_ && size > 2 * edge_) {
        out_ += "...";
        i = size - edge_ - 1;
      } else {
        Append(axis + 1, position * size + i);
      }
    }
    out_ += ']';
  }

 private:
  void AppendGap(int axis) {
    const int inner_axes = tensor_.rank() - axis - 1;
    out_.append(inner_axes, '\n').append(inner_axes == 0 ? 1 : axis + 1, ' ');
  }

  std::string ElementText(int64_t index) const {
    if (tensor_.dtype() == DType::kString) {
      const std::string& text = tensor_.data<std::string>()[index];
      return Concat('"', absl::Utf8SafeCEscape(text), '"');
    }
    const auto print = [&]<typename T>() -> absl::StatusOr<std::string> {
      const auto number = Printable(tensor_.data<T>()[index]);
      if constexpr (std::is_floating_point_v<decltype(number)>) return FloatText(number);
      return Concat(number);
    };
    return Dispatch(kReals | kBools, tensor_.dtype(), print).value_or("?");
  }

  const Tensor& tensor_;
  int64_t edge_;
  std::string& out_;
};

absl::StatusOr<Kernel> MakeStringFormat(NodeInfo& node) {
  const auto pattern = node.Get<std::string>("template", "%s");
  const auto placeholder = node.Get<std::string>("placeholder", "%s");
  const std::vector<std::string> pieces = absl::StrSplit(pattern, placeholder);
  if (std::ssize(pieces) != node.num_inputs() + 1) {
    return InvalidArgument("the template ", Quote(pattern), " has ", pieces.size() - 1,
                           " placeholders for ", node.num_inputs(), " inputs");
  }
  return [pieces, edge = node.Get<int64_t>("summarize", 3)](KernelContext& context) {
    std::string text = pieces[0];
    for (int i = 0; i < context.num_inputs(); ++i) {
      Summary(context.input(i), edge, text).Append(0, 0);
      text += pieces[i + 1];
    }
    return SetResult(context, Tensor::Scalar(std::move(text)));
  };
}

}  // namespace

void AddFormattingOps(OpTable& ops) {
  ops.Add("AsString", "input -> output", MakeAsString, {.elementwise = true});
  ops.Add("StringFormat", "inputs*T -> output", MakeStringFormat);
}

}  // namespace muster::internal
