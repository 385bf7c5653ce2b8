// The two encodings of a tensor: TensorFlow's TensorProto and TFF's Array.

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "muster/proto/value.fields.h"
#include "muster/serialization/support/codec.h"
#include "muster/serialization/support/variant_constants.h"

namespace muster::internal {
namespace {

using Array = v1::Array;
using Proto = v1::TensorProto;

// A smaller tensor is not worth a part of its own.
constexpr size_t kFewestBytesInPart = 256 << 10;
constexpr size_t kUsualRank = 4;
constexpr int kVariantsField = 15;  // Of a TensorProto.
constexpr int kListEntries = Array::Floats::kValueFieldNumber;

// Where each message lists the elements of a dtype.
struct ListFields {
  DType dtype;
  int in_array;
  int in_proto;
};
constexpr std::array<ListFields, 16> kListFields = {{
    {DType::kBool, Array::kBoolListFieldNumber, Proto::kBoolValFieldNumber},
    {DType::kInt8, Array::kInt8ListFieldNumber, Proto::kIntValFieldNumber},
    {DType::kInt16, Array::kInt16ListFieldNumber, Proto::kIntValFieldNumber},
    {DType::kInt32, Array::kInt32ListFieldNumber, Proto::kIntValFieldNumber},
    {DType::kInt64, Array::kInt64ListFieldNumber, Proto::kInt64ValFieldNumber},
    {DType::kUInt8, Array::kUint8ListFieldNumber, Proto::kIntValFieldNumber},
    {DType::kUInt16, Array::kUint16ListFieldNumber, Proto::kIntValFieldNumber},
    {DType::kUInt32, Array::kUint32ListFieldNumber, Proto::kUint32ValFieldNumber},
    {DType::kUInt64, Array::kUint64ListFieldNumber, Proto::kUint64ValFieldNumber},
    {DType::kFloat16, Array::kFloat16ListFieldNumber, Proto::kHalfValFieldNumber},
    {DType::kBFloat16, Array::kBfloat16ListFieldNumber, Proto::kHalfValFieldNumber},
    {DType::kFloat32, Array::kFloat32ListFieldNumber, Proto::kFloatValFieldNumber},
    {DType::kFloat64, Array::kFloat64ListFieldNumber, Proto::kDoubleValFieldNumber},
    {DType::kComplex64, Array::kComplex64ListFieldNumber, Proto::kScomplexValFieldNumber},
    {DType::kComplex128, Array::kComplex128ListFieldNumber, Proto::kDcomplexValFieldNumber},
    {DType::kString, Array::kStringListFieldNumber, Proto::kStringValFieldNumber},
}};

template <typename Key>
const ListFields* FindList(Key ListFields::* column, Key key) {
  const auto* found = std::ranges::find(kListFields, key, column);
  return found == kListFields.end() ? nullptr : found;
}

// The bytes of a list entry that is a float or a double; 0 for one that is a varint or a string.
size_t FixedWidth(DType dtype) {
  if (IsComplex(dtype)) return ElementSize(dtype) / 2;
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 ? ElementSize(dtype) : 0;
}

// The entries of a typed list, which may come before the dtype and the shape do.
class List {
 public:
  void Append(Reader& in, DType dtype) {
    if (dtype == DType::kString) return strings_.push_back(in.Text());
    if (FixedWidth(dtype) > 0) return in.AppendFixed(FixedWidth(dtype), fixed_);
    in.AppendVarints(varints_);
  }

  size_t Count(DType dtype) const {
    if (dtype == DType::kString) return strings_.size();
    return FixedWidth(dtype) > 0 ? fixed_.size() / ElementSize(dtype) : varints_.size();
  }

  // Repeats the last entry, or zero, as often as the shape needs.
  Tensor ToTensor(Reader& in, DType dtype, const Shape& shape) && {
    const uint64_t size = std::min(shape.ElementCount().value_or(0), Tensor::kMaxBytes);
    const size_t given = std::min(Count(dtype), size);
    const size_t each = ElementSize(dtype) + (strings_.empty() ? 0 : strings_.back().size());
    if (!in.Expand(std::min(size - given, kMaxMessageBytes + 1) * each)) return {};
    Tensor out = in.Take(given > 0 ? Tensor::Allocate(dtype, shape) : Tensor::Zeros(dtype, shape));
    if (!in.ok() || given == 0) return out;
    if (dtype == DType::kString) {
      std::string* const rest =
          std::move(strings_.data(), strings_.data() + given, out.mutable_data<std::string>());
      std::fill_n(rest, size - given, rest[-1]);
    } else {
      CopyNumbers(given, out);
      RepeatLast(given, out);
    }
    return out;
  }

 private:
  void CopyNumbers(size_t count, Tensor& out) const {
    const size_t width = ElementSize(out.dtype());
    if (FixedWidth(out.dtype()) > 0) {
      std::memcpy(out.mutable_bytes(), fixed_.data(), count * width);
      return;
    }
    for (size_t i = 0; i < count; ++i) {
      const int64_t entry = out.dtype() == DType::kBool && varints_[i] != 0 ? 1 : varints_[i];
      std::memcpy(out.mutable_bytes() + i * width, &entry, width);
    }
  }

  static void RepeatLast(size_t given, Tensor& out) {
    const size_t width = ElementSize(out.dtype());
    std::byte* const last = out.mutable_bytes() + (given - 1) * width;
    const size_t wanted = out.byte_size() - (given - 1) * width;
    for (size_t done = width; done < wanted; done *= 2) {
      std::memcpy(last + done, last, std::min(done, wanted - done));
    }
  }

  std::vector<int64_t> varints_;
  std::string fixed_;
  std::vector<std::string> strings_;
};

// All the lengths as varints, and then all the characters.
Tensor FromStringContent(Reader& in, const Shape& shape, std::string_view content) {
  google::protobuf::io::CodedInputStream coded(reinterpret_cast<const uint8_t*>(content.data()),
                                               static_cast<int>(content.size()));
  const int64_t count = shape.ElementCount().value_or(0);
  std::vector<uint32_t> lengths;
  size_t total = 0;
  for (uint32_t length = 0; std::ssize(lengths) < count && coded.ReadVarint32(&length);) {
    lengths.push_back(length);
    total += length;
  }
  content.remove_prefix(coded.CurrentPosition());
  if (std::ssize(lengths) != count || total != content.size()) {
    in.Refuse("the content does not hold the strings of a tensor of shape ", shape);
    return {};
  }
  Tensor out = in.Take(Tensor::Allocate(DType::kString, shape));
  for (int64_t i = 0; i < out.size(); ++i) {
    out.mutable_data<std::string>()[i] = content.substr(0, lengths[i]);
    content.remove_prefix(lengths[i]);
  }
  return out;
}

Tensor FromContent(Reader& in, DType dtype, const Shape& shape, const SharedBytes& content) {
  const auto bytes = std::as_bytes(std::span(content.bytes));
  const std::optional<int64_t> count = shape.ElementCount();
  if (!IsPlain(dtype) || !count || bytes.size() / ElementSize(dtype) != *count) {
    in.Refuse(bytes.size(), " bytes cannot hold a tensor of type ", dtype, shape);
    return {};
  }
  Tensor out = in.Take(Tensor::Borrow(dtype, shape, bytes, content.owner));
  if (in.ok() && dtype == DType::kBool &&
      std::ranges::any_of(bytes, [](std::byte b) { return b > std::byte{1}; })) {
    out.MakeUnique();  // Any other byte would be undefined behaviour as a bool.
    std::ranges::transform(bytes, out.mutable_data<bool>(),
                           [](std::byte b) { return b != std::byte{0}; });
  }
  return out;
}

bool CheckHeader(Reader& in, DType dtype, const Shape& shape, bool unknown_rank) {
  if (dtype == DType::kInvalid) in.Refuse("a tensor lacks its dtype");
  if (unknown_rank) in.Refuse("a tensor's rank is unknown");
  if (shape.rank() > Tensor::kMaxRank) {
    in.Refuse("a rank of ", shape.rank(), " is above the limit of ", Tensor::kMaxRank);
  } else if (!shape.ElementCount()) {
    in.Refuse("no tensor can have the shape ", shape);
  }
  return in.ok();
}

// Null if the wire cannot hold the tensor.
const ListFields* CheckWritable(Writer& out, const Tensor& tensor) {
  const ListFields* const fields = FindList(&ListFields::dtype, tensor.dtype());
  if (fields == nullptr) out.Refuse("a tensor of dtype ", tensor.dtype(), " cannot be serialized");
  return fields;
}

SharedBytes ContentOf(const Tensor& tensor) {
  const auto owner = std::make_shared<const Tensor>(tensor);
  return {{reinterpret_cast<const char*>(owner->bytes()), owner->byte_size()}, owner};
}

void WriteContent(Writer& out, int field, const Tensor& tensor) {
  // Writer would copy these anyway, so they need no owner.
  constexpr size_t kMostBytesCopied = 4 << 10;
  if (tensor.byte_size() > kMostBytesCopied) return out.Bytes(field, {ContentOf(tensor)});
  out.Text(field, {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
}

void WriteEntries(Writer& out, int field, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.values<std::string>()) out.Text(field, text);
    return;
  }
  if (FixedWidth(tensor.dtype()) > 0) return WriteContent(out, field, tensor);
  const size_t width = ElementSize(tensor.dtype());
  const size_t sign_shift = IsSignedInteger(tensor.dtype()) ? 64 - 8 * width : 0;
  std::vector<int64_t> entries(tensor.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    std::memcpy(&entries[i], tensor.bytes() + i * width, width);
    entries[i] = entries[i] << sign_shift >> sign_shift;
  }
  out.PackedNumbers(field, entries);
}

void WriteArrayHeader(Writer& out, const Tensor& tensor) {
  out.Number(Array::kDtypeFieldNumber, static_cast<uint64_t>(tensor.dtype()));
  out.Message(Array::kShapeFieldNumber,
              [&] { out.PackedNumbers(Array::Shape::kDimFieldNumber, tensor.shape()); });
}

// The fields of an Array, as they came.
struct ArrayFields {
  void ReadShape(Reader& in) {
    for (const int field : in.Fields()) {
      sizes.reserve(kUsualRank);
      if (field == Array::Shape::kDimFieldNumber) in.AppendVarints(sizes);
      if (field == Array::Shape::kUnknownRankFieldNumber) unknown_rank = in.Bool();
    }
  }

  void Read(Reader& in, int field) {
    if (field == Array::kDtypeFieldNumber) dtype = ReadValueDType(in);
    if (field == Array::kShapeFieldNumber) ReadShape(in);
    if (field == Array::kContentFieldNumber) content = in.AlignedBytes();
    if (field == Array::kPartFieldNumber) part = in.Unsigned();
    if (const ListFields* const fields = FindList(&ListFields::in_array, field)) {
      if (std::exchange(listed, fields->dtype) != fields->dtype) list = {};
      in.Each(kListEntries, [&] { list.Append(in, listed); });
    }
  }

  DType dtype = DType::kInvalid;
  std::vector<int64_t> sizes;
  bool unknown_rank = false;
  std::optional<SharedBytes> content;
  uint64_t part = 0;
  DType listed = DType::kInvalid;
  List list;
};

DType ToValueDType(Reader& in, uint64_t number) {
  for (const DType dtype : kValueDTypes) {
    if (static_cast<uint64_t>(dtype) == number) return dtype;
  }
  if (number != 0) in.Fail(Unimplemented("tensors of dtype number ", number, " are not supported"));
  return DType::kInvalid;
}

// Dataset graphs hold handles to resources of the process that wrote them. Here they refer to
// nothing, so all are read as this one.
const Tensor& DanglingResource() {
  static const auto* const handle = new Tensor(Tensor::Resource(std::make_shared<Object>()));
  return *handle;
}

}  // namespace

DType ReadValueDType(Reader& in) { return ToValueDType(in, in.Unsigned()); }

PartialShape ReadShapeProto(Reader& in) {
  using Wire = v1::TensorShapeProto;
  Shape sizes;
  bool unknown_rank = false;
  for (const int field : in.Fields()) {
    if (field == Wire::kUnknownRankFieldNumber) unknown_rank = in.Bool();
    if (field != Wire::kDimFieldNumber) continue;
    sizes.push_back(0);
    in.Each(Wire::Dim::kSizeFieldNumber, [&] { sizes.back() = in.Signed(); });
  }
  return unknown_rank ? PartialShape::UnknownRank() : std::move(sizes);
}

void WriteShapeProto(Writer& out, const PartialShape& shape) {
  using Wire = v1::TensorShapeProto;
  for (const int64_t size : shape.sizes()) {
    out.Message(Wire::kDimFieldNumber, [&] { out.Number(Wire::Dim::kSizeFieldNumber, size); });
  }
  if (!shape.has_rank()) out.Number(Wire::kUnknownRankFieldNumber, 1);
}

Tensor ReadTensorOrVariants(Reader& in) {
  uint64_t number = 0;
  PartialShape shape;
  SharedBytes content;
  std::vector<std::pair<int, List>> lists;
  const auto list_in = [&](int field) -> List& {
    const auto found = std::ranges::find(lists, field, &std::pair<int, List>::first);
    return found != lists.end() ? found->second : lists.emplace_back(field, List()).second;
  };
  for (const int field : in.Fields()) {
    if (field == Proto::kDtypeFieldNumber) number = in.Unsigned();
    if (field == Proto::kTensorShapeFieldNumber) shape = ReadShapeProto(in);
    if (field == Proto::kTensorContentFieldNumber) content = in.AlignedBytes();
    if (field == kVariantsField) list_in(field).Append(in, DType::kString);
    if (const ListFields* const fields = FindList(&ListFields::in_proto, field)) {
      list_in(field).Append(in, fields->dtype);
    }
  }
  if (number == v1::DT_RESOURCE) return DanglingResource();
  const bool variants = number == v1::DT_VARIANT;
  const DType dtype = variants ? DType::kString : ToValueDType(in, number);
  if (!CheckHeader(in, dtype, shape.sizes(), !shape.has_rank())) return {};
  if (variants) {
    return Tensor::Variant(std::make_shared<EncodedVariants>(
        content.bytes.empty()
            ? std::move(list_in(kVariantsField)).ToTensor(in, dtype, shape.sizes())
            : FromStringContent(in, shape.sizes(), content.bytes)));
  }
  if (content.bytes.empty()) {
    List& list = list_in(FindList(&ListFields::dtype, dtype)->in_proto);
    return std::move(list).ToTensor(in, dtype, shape.sizes());
  }
  return dtype == DType::kString ? FromStringContent(in, shape.sizes(), content.bytes)
                                 : FromContent(in, dtype, shape.sizes(), content);
}

Tensor ReadTensorProto(Reader& in) {
  Tensor tensor = ReadTensorOrVariants(in);
  if (tensor.dtype() != DType::kVariant) return tensor;
  in.Fail(Unimplemented("variants are supported only as constants of a graph"));
  return {};
}

void WriteVariants(Writer& out, const EncodedVariants& variants) {
  out.Number(Proto::kDtypeFieldNumber, v1::DT_VARIANT);
  out.Message(Proto::kTensorShapeFieldNumber,
              [&] { WriteShapeProto(out, variants.messages.shape()); });
  WriteEntries(out, kVariantsField, variants.messages);
}

void WriteTensorProto(Writer& out, const Tensor& tensor) {
  if (tensor == DanglingResource()) return out.Number(Proto::kDtypeFieldNumber, v1::DT_RESOURCE);
  const ListFields* const fields = CheckWritable(out, tensor);
  if (fields == nullptr) return;
  out.Number(Proto::kDtypeFieldNumber, static_cast<uint64_t>(tensor.dtype()));
  out.Message(Proto::kTensorShapeFieldNumber, [&] { WriteShapeProto(out, tensor.shape()); });
  // Some of TensorFlow's graph passes look for a scalar only in its list.
  if (tensor.dtype() == DType::kString || tensor.size() == 1) {
    WriteEntries(out, fields->in_proto, tensor);
  } else if (tensor.size() > 0) {
    WriteContent(out, Proto::kTensorContentFieldNumber, tensor);
  }
}

Tensor ReadArray(Reader& in, std::span<const SharedBytes> later_parts) {
  ArrayFields array;
  for (const int field : in.Fields()) array.Read(in, field);
  const Shape shape(array.sizes);
  if (array.part > later_parts.size()) in.Refuse("a tensor's part ", array.part, " is missing");
  if (!CheckHeader(in, array.dtype, shape, array.unknown_rank)) return {};
  if (array.part > 0) return FromContent(in, array.dtype, shape, later_parts[array.part - 1]);
  if (array.content && array.dtype != DType::kString) {
    return FromContent(in, array.dtype, shape, *array.content);
  }
  const size_t given = array.listed == array.dtype ? array.list.Count(array.dtype) : 0;
  if (given != shape.ElementCount()) {
    in.Refuse("a tensor of type ", array.dtype, shape, " came with ", given, " such elements");
    return {};
  }
  return std::move(array.list).ToTensor(in, array.dtype, shape);
}

void WriteArrayAsList(Writer& out, const Tensor& tensor) {
  const ListFields* const fields = CheckWritable(out, tensor);
  if (fields == nullptr) return;
  WriteArrayHeader(out, tensor);
  out.Message(fields->in_array, [&] { WriteEntries(out, kListEntries, tensor); });
}

void WriteArray(Writer& out, const Tensor& tensor, std::vector<SharedBytes>* later_parts) {
  if (!IsPlain(tensor.dtype())) return WriteArrayAsList(out, tensor);
  // TFF 0.87 looks for a scalar in its list or in `content`, depending on the declared type.
  tensor.rank() == 0 ? WriteArrayAsList(out, tensor) : WriteArrayHeader(out, tensor);
  if (later_parts != nullptr && tensor.byte_size() >= kFewestBytesInPart) {
    later_parts->push_back(ContentOf(tensor));
    out.Number(Array::kPartFieldNumber, later_parts->size());
  } else {
    WriteContent(out, Array::kContentFieldNumber, tensor);
  }
}

void ReadPacked(Reader& in, std::string_view type_name, absl::FunctionRef<void()> read) {
  std::string url;
  for (const int field : in.Fields()) {
    if (field == v1::Packed::kTypeUrlFieldNumber) url = in.Text();
    if (field == v1::Packed::kValueFieldNumber) read();
  }
  if (url.substr(url.rfind('/') + 1) != type_name) {
    in.Refuse("expected a packed ", type_name, ", but got ", Quote(url));
  }
}

void WritePacked(Writer& out, std::string_view type_name, absl::FunctionRef<void()> write) {
  out.Text(v1::Packed::kTypeUrlFieldNumber, Concat("type.googleapis.com/", type_name));
  out.Message(v1::Packed::kValueFieldNumber, write);
}

}  // namespace muster::internal
