// Tensors to and from TensorProto messages, with the variants that datasets hold.
#include <array>
#include <span>
#include <string>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/support/variants.h"
#include "muster/kernels/variants/composites.h"
#include "muster/kernels/variants/variant_arrays.h"
#include "muster/kernels/variants/variant_ops.h"
#include "muster/serialization/support/codec.h"
#include "muster/serialization/support/variant_constants.h"

namespace muster::internal {
namespace {

constexpr std::string_view kRaggedName = "RaggedTensorVariant";
constexpr std::string_view kTensorName = "tensorflow::Tensor";
constexpr std::string_view kOptionalName = "tensorflow::data::Optional";
constexpr int kSparseParts = 3;  // A sparse tensor is three variants, along a last axis.

// A VariantTensorDataProto.
struct VariantData {
  enum Field : uint8_t { kTypeName = 1, kMetadata, kTensors };

  static absl::StatusOr<VariantData> Parse(std::string_view message) {
    return Decode(message, [](Reader& in) {
      VariantData data;
      for (const int field : in.Fields()) {
        if (field == kTypeName) data.type_name = in.Text();
        if (field == kMetadata) data.metadata = in.Text();
        if (field == kTensors) data.tensors.push_back(ReadTensorProto(in));
      }
      return data;
    });
  }

  absl::Status AppendTo(std::vector<std::string>& messages) const {
    MUSTER_ASSIGN_OR_RETURN(messages.emplace_back(), EncodeFlat([&](Writer& out) {
                              out.Text(kTypeName, type_name);
                              out.TextUnlessEmpty(kMetadata, metadata);
                              for (const Tensor& tensor : tensors)
                                out.Message(kTensors, [&] { WriteTensorProto(out, tensor); });
                            }));
    return absl::OkStatus();
  }

  std::string type_name;
  std::string metadata;
  std::vector<Tensor> tensors;
};

absl::StatusOr<Tensor> DecodeOne(VariantData data) {
  if (data.type_name == kOptionalName) {
    if (data.metadata != "\1") return MakeOptional(std::nullopt);
    return MakeOptional(std::move(data.tensors));
  }
  if (data.type_name != kRaggedName) {
    return Unimplemented("a variant of the kind ", Quote(data.type_name), " cannot be read");
  }
  MUSTER_ASSIGN_OR_RETURN(Ragged ragged, Ragged::Read(data.tensors));
  return Pack(std::move(ragged));
}

absl::StatusOr<Tensor> DecodeSparse(std::span<const std::string> messages) {
  std::vector<Tensor> parts;
  for (const std::string& message : messages) {
    MUSTER_ASSIGN_OR_RETURN(const VariantData data, VariantData::Parse(message));
    parts.insert(parts.end(), data.tensors.begin(), data.tensors.end());
  }
  if (parts.size() != kSparseParts) return InvalidArgument("the variants make no sparse tensor");
  MUSTER_ASSIGN_OR_RETURN(SparseTensor sparse, SparseTensor::From(parts[0], parts[1], parts[2]));
  return Pack(std::move(sparse));
}

absl::Status ParseTensor(KernelContext& context, DType dtype) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(0), DType::kString, "serialized"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "serialized"));
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor,
                          Decode(context.input(0).scalar<std::string>(), ReadTensorOrVariants));
  MUSTER_RETURN_IF_ERROR(ExpectDType(tensor, dtype, "the serialized tensor"));
  if (dtype == DType::kResource) return InvalidArgument("a resource cannot be parsed");
  const auto* const variants = tensor.object<EncodedVariants>();
  return SetResult(context, variants != nullptr ? DecodeVariants(variants->messages) : tensor);
}

// Appends one variant's messages, and gives their shape.
absl::StatusOr<Shape> EncodeOne(const Tensor& variant, std::vector<std::string>& messages) {
  if (const auto* const sparse = variant.object<Packed<SparseTensor>>()) {
    const auto& [indices, values, shape] = sparse->value;
    for (const Tensor& part : {indices, values, Tensor::Vector<int64_t>(shape)}) {
      MUSTER_RETURN_IF_ERROR(VariantData{std::string(kTensorName), "", {part}}.AppendTo(messages));
    }
    return Shape{kSparseParts};
  }
  VariantData data;
  if (const auto* const ragged = variant.object<Packed<Ragged>>()) {
    data.type_name = kRaggedName;
    for (const Splits& splits : ragged->value.splits) {
      MUSTER_ASSIGN_OR_RETURN(
          data.tensors.emplace_back(),
          MakeIntegers(ragged->value.splits_dtype, {std::ssize(splits)}, splits));
    }
    data.tensors.push_back(ragged->value.values);
  } else if (const auto* const optional = variant.object<OptionalValue>()) {
    data = {
        std::string(kOptionalName), {static_cast<char>(optional->has_value)}, optional->components};
  } else {
    return Unimplemented(
        "of variants, only ragged tensors, sparse tensors and optionals can be serialized");
  }
  MUSTER_RETURN_IF_ERROR(data.AppendTo(messages));
  return Shape();
}

// Byte for byte as TensorFlow writes it, since programs hash and compare the result.
void WriteAsTensorFlow(Writer& out, const Tensor& tensor) {
  enum Field : uint8_t { kDType = 1, kShape = 2, kContent = 4, kStrings = 8, kDim = 2, kSize = 1 };
  out.Number(kDType, static_cast<uint64_t>(tensor.dtype()));
  out.Message(kShape, [&] {
    for (const int64_t size : tensor.shape()) {
      out.Message(kDim, [&] {
        if (size != 0) out.Number(kSize, size);
      });
    }
  });
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.values<std::string>()) out.Text(kStrings, text);
  } else {
    out.TextUnlessEmpty(kContent,
                        {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  }
}

absl::Status SerializeTensor(KernelContext& context) {
  const Tensor& tensor = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(std::string bytes,
                          ElementSize(tensor.dtype()) == 0
                              ? SerializeVariants(tensor)
                              : EncodeFlat([&](Writer& out) { WriteAsTensorFlow(out, tensor); }));
  return SetResult(context, Tensor::Scalar(std::move(bytes)));
}

}  // namespace

// Tensor::kMaxRank bounds the recursion.
absl::StatusOr<Tensor> DecodeVariants(const Tensor& messages) {
  if (messages.rank() == 0 || messages.shape() == Shape{kSparseParts}) {
    MUSTER_ASSIGN_OR_RETURN(VariantData first, VariantData::Parse(messages.data<std::string>()[0]));
    if (messages.rank() == 0) return DecodeOne(std::move(first));
    if (first.type_name == kTensorName) return DecodeSparse(messages.values<std::string>());
  }
  if (messages.size() == 0 && messages.dim(0) > 0) return InvalidArgument("a row has no variants");
  return MakeVariantRows(messages.dim(0),
                         [&](int64_t row) { return DecodeVariants(messages.Row(row)); });
}

absl::StatusOr<std::string> SerializeVariants(const Tensor& variants) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> all, FlattenVariants(variants));
  std::vector<std::string> messages;
  Shape each;
  for (const Tensor& variant : all) {
    MUSTER_ASSIGN_OR_RETURN(each, EncodeOne(variant, messages));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor shaped, Tensor::Vector<std::string>(messages).Reshaped(
                                             JoinShapes({ShapeOf(variants), each})));
  return EncodeFlat([&](Writer& out) { WriteVariants(out, EncodedVariants(std::move(shaped))); });
}

void AddTensorProtoOps(OpTable& ops) {
  ops.Add("ParseTensor", "serialized -> output", WithAttr(ParseTensor, "out_type"),
          {.shape_from_data = true});
  ops.Add("SerializeTensor", "tensor -> serialized", SerializeTensor);
}

}  // namespace muster::internal
