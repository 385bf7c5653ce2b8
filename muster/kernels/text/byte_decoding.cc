// Ops that read each string as numbers: raw, in decimal or in base 64.
#include <algorithm>
#include <cstring>
#include <string>

#include "absl/strings/escaping.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

struct RawLayout {
  DType dtype;
  bool little_endian;
};

absl::StatusOr<RawLayout> ReadLayout(NodeInfo& node) {
  const RawLayout layout = {node.Get<DType>("out_type"), node.Get("little_endian", true)};
  if (IsPlain(layout.dtype)) return layout;
  return InvalidArgument("bytes cannot be read as ", layout.dtype);
}

void ReverseEachNumber(Tensor& tensor) {
  const size_t size = ElementSize(tensor.dtype()) / (IsComplex(tensor.dtype()) ? 2 : 1);
  std::byte* const bytes = tensor.mutable_bytes();
  for (size_t first = 0; first < tensor.byte_size(); first += size) {
    std::reverse(bytes + first, bytes + first + size);
  }
}

// Reads `length` bytes from each string, cutting it short or padding it with zeros.
absl::StatusOr<Tensor> DecodeRows(const Tensor& input, int64_t length, RawLayout layout) {
  const auto size = static_cast<int64_t>(ElementSize(layout.dtype));
  if (length % size != 0) {
    return InvalidArgument(length, " bytes are not a whole number of ", layout.dtype);
  }
  Shape shape = input.shape();
  shape.push_back(length / size);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(layout.dtype, std::move(shape)));
  std::byte* row = out.mutable_bytes();
  for (const std::string& text : input.values<std::string>()) {
    std::memcpy(row, text.data(), std::min(std::ssize(text), length));
    row += length;
  }
  if (layout.dtype == DType::kBool) {
    for (std::byte& byte : std::span(out.mutable_bytes(), out.byte_size())) {
      byte = std::min(byte, std::byte{1});
    }
  }
  if (!layout.little_endian) ReverseEachNumber(out);
  return out;
}

absl::StatusOr<Kernel> MakeDecodeRaw(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const RawLayout layout, ReadLayout(node));
  return [layout](KernelContext& context) {
    const Tensor& input = context.input(0);
    MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
    const int64_t length = input.size() == 0 ? 0 : std::ssize(input.data<std::string>()[0]);
    for (const std::string& text : input.values<std::string>()) {
      if (std::ssize(text) != length) {
        return InvalidArgument("the strings differ in length: ", length, " and ", text.size());
      }
    }
    return SetResult(context, DecodeRows(input, length, layout));
  };
}

absl::StatusOr<Kernel> MakeDecodePaddedRaw(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const RawLayout layout, ReadLayout(node));
  return [layout](KernelContext& context) {
    MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(0), DType::kString, "the input"));
    MUSTER_ASSIGN_OR_RETURN(const int length, ReadScalar<int32_t>(context.input(1), "the length"));
    if (length <= 0) return InvalidArgument("the length must be positive, but is ", length);
    return SetResult(context, DecodeRows(context.input(0), length, layout));
  };
}

absl::StatusOr<Kernel> MakeStringToNumber(NodeInfo& node) {
  return [dtype = node.Get("out_type", DType::kFloat32)](KernelContext& context) {
    return ConvertStrings(context, dtype, ParseNumber);
  };
}

absl::StatusOr<Kernel> MakeEncodeBase64(NodeInfo& node) {
  return [pad = node.Get("pad", false)](KernelContext& context) {
    return MapStrings(context, [&](const std::string& bytes) {
      std::string text = absl::WebSafeBase64Escape(bytes);
      if (pad) text.append((4 - text.size() % 4) % 4, '=');
      return text;
    });
  };
}

absl::Status DecodeBase64(KernelContext& context) {
  return ConvertStrings(
      context, DType::kString, [](const std::string& text, Tensor& out, int64_t index) {
        return absl::WebSafeBase64Unescape(text, out.mutable_data<std::string>() + index)
                   ? absl::OkStatus()
                   : InvalidArgument(Quote(text), " is not web-safe base 64");
      });
}

}  // namespace

void AddByteDecodingOps(OpTable& ops) {
  ops.Add("DecodeRaw", "bytes -> output", MakeDecodeRaw,
          {.shape_from_data = true, .expands = true});
  ops.Add("DecodePaddedRaw", "input_bytes, fixed_length -> output", MakeDecodePaddedRaw,
          {.shape_from_data = true, .expands = true});
  ops.Add("StringToNumber", "string_tensor -> output", MakeStringToNumber, {.elementwise = true});
  ops.Add("EncodeBase64", "input -> output", MakeEncodeBase64);
  ops.Add("DecodeBase64", "input -> output", DecodeBase64,
          {.shape_from_data = true, .expands = true});
}

}  // namespace muster::internal
