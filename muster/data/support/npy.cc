#include "muster/data/support/npy.h"

#include <unicode/unistr.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"

namespace muster::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

// A file starts with the magic, two bytes of version, and the header's length: in two bytes, or
// from version 2 in four.
constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthAt = 8;
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kLongestString = 1 << 24;

// The header is a Python dict. This gives what follows `key` there, between `open` and `close`.
std::optional<std::string_view> Entry(std::string_view header, std::string_view key, char open,
                                      char close) {
  const size_t at = header.find(key);
  const size_t first = at == std::string_view::npos ? at : header.find(open, at + key.size());
  const size_t last = first == std::string_view::npos ? first : header.find(close, first + 1);
  if (last == std::string_view::npos) return std::nullopt;
  return header.substr(first + 1, last - first - 1);
}

// As in "f4", or empty if NumPy has no such numbers.
std::string CodeOf(DType dtype) {
  if (!IsPlain(dtype) || dtype == DType::kBFloat16) return "";
  char kind = IsComplex(dtype) ? 'c' : 'f';
  if (IsInteger(dtype)) kind = IsSignedInteger(dtype) ? 'i' : 'u';
  if (dtype == DType::kBool) kind = 'b';
  return Concat(kind, ElementSize(dtype));
}

// How one element is stored.
struct Element {
  // From a descriptor such as "<f4", "|S3" or ">U12".
  static absl::StatusOr<Element> Parse(std::string_view descriptor) {
    const std::string_view code = descriptor.substr(std::min<size_t>(descriptor.size(), 1));
    const bool swapped = descriptor.starts_with('>');
    size_t length = 0;
    if ((code.starts_with('U') || code.starts_with('S')) &&
        absl::SimpleAtoi(ToAbsl(code.substr(1)), &length) && length > 0 &&
        length <= kLongestString) {
      const size_t unit = code[0] == 'U' ? sizeof(UChar32) : 1;
      return Element{DType::kString, length * unit, unit, swapped};
    }
    for (const DType dtype : kValueDTypes) {
      if (code.empty() || CodeOf(dtype) != code) continue;
      const size_t size = ElementSize(dtype);
      return Element{dtype, size, IsComplex(dtype) ? size / 2 : size, swapped};
    }
    if (code == "O") {
      return InvalidArgument(
          "it holds pickled Python objects; save its astype(str) or astype(float)");
    }
    // The file does not say whether these bytes are x86's 80-bit numbers or IEEE's 128-bit ones.
    if (code == "f12" || code == "f16" || code == "c24" || code == "c32") {
      return InvalidArgument(
          "its dtype is a longdouble, whose format depends on the machine that "
          "wrote it; save its astype(",
          code[0] == 'f' ? "float" : "complex", ")");
    }
    if (code.starts_with('M') || code.starts_with('m')) {
      return InvalidArgument("the dtype ", Quote(descriptor),
                             " is for dates or durations; save them as numbers, such as days");
    }
    return InvalidArgument("the dtype ", Quote(descriptor), " is not a number, a bool or a string");
  }

  DType dtype;
  size_t size;
  size_t unit;  // The bytes that a byte order applies to.
  bool swapped;
};

std::string ToRowMajor(std::string_view content, const Shape& shape, size_t size) {
  std::string out(content.size(), '\0');
  std::vector<size_t> strides(shape.size(), size);
  for (int axis = shape.rank() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  std::vector<int64_t> index(shape.size());
  for (size_t from = 0, to = 0; from < content.size(); from += size) {
    std::memcpy(out.data() + to, content.data() + from, size);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      to += strides[axis];
      if (++index[axis] < shape[axis]) break;
      to -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return out;
}

// NumPy pads a string with zeros.
std::string DecodeString(std::string_view stored, size_t unit) {
  const size_t used = (stored.find_last_not_of('\0') + unit) / unit;
  if (unit == 1 || used == 0) return std::string(stored.substr(0, used));
  std::vector<UChar32> points(used);
  std::memcpy(points.data(), stored.data(), used * unit);
  std::string text;
  return icu::UnicodeString::fromUTF32(points.data(), static_cast<int32_t>(used))
      .toUTF8String(text);
}

absl::StatusOr<Tensor> DecodeContent(std::string_view content, const Element& element,
                                     const Shape& shape, bool column_major) {
  if (content.size() % element.size != 0 || shape.ElementCount() != content.size() / element.size) {
    return Error(absl::StatusCode::kDataLoss, "the header promises ", element.dtype, shape,
                 ", but ", content.size(), " bytes follow");
  }
  if (element.dtype == DType::kBool &&
      content.find_first_not_of(std::string_view("\0\1", 2)) != content.npos) {
    return InvalidArgument("a bool is neither 0 nor 1");
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(element.dtype, shape));
  if (content.empty()) return tensor;
  std::string native;
  if (column_major || element.swapped) {
    native = column_major ? ToRowMajor(content, shape, element.size) : std::string(content);
    for (size_t at = 0; element.swapped && at < native.size(); at += element.unit)
      std::reverse(native.data() + at, native.data() + at + element.unit);
    content = native;
  }
  if (element.dtype != DType::kString) {
    std::memcpy(tensor.mutable_bytes(), content.data(), content.size());
    return tensor;
  }
  for (std::string& text : tensor.mutable_values<std::string>()) {
    text = DecodeString(content.substr(0, element.size), element.unit);
    content.remove_prefix(element.size);
  }
  return tensor;
}

absl::StatusOr<Tensor> Decode(std::string_view header, std::string_view content) {
  if (header.find("'descr': [") != std::string_view::npos) {
    return InvalidArgument("it has named fields; save each as an array of its own");
  }
  const std::optional<std::string_view> descriptor = Entry(header, "'descr'", '\'', '\'');
  const std::optional<std::string_view> sizes = Entry(header, "'shape'", '(', ')');
  const std::optional<std::string_view> order = Entry(header, "'fortran_order'", ':', 'e');
  if (!descriptor || !sizes || !order) {
    return InvalidArgument("the header lacks a dtype, an order or a shape");
  }
  MUSTER_ASSIGN_OR_RETURN(const Element element, Element::Parse(*descriptor));
  Shape shape;
  for (const absl::string_view size : absl::StrSplit(ToAbsl(*sizes), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back())) {
      return InvalidArgument("the shape ", Quote(*sizes), " is not a list of sizes");
    }
  }
  return DecodeContent(content, element, shape, order->ends_with("Tru"));
}

// Gives the descriptor.
std::string EncodeStrings(std::span<const std::string> texts, std::string& content) {
  std::vector<icu::UnicodeString> decoded;
  int32_t longest = 1;
  for (const std::string& text : texts) {
    longest =
        std::max(longest, decoded.emplace_back(icu::UnicodeString::fromUTF8(text)).countChar32());
  }
  for (const icu::UnicodeString& text : decoded) {
    std::vector<UChar32> points(longest);
    UErrorCode ignored = U_ZERO_ERROR;
    text.toUTF32(points.data(), longest, ignored);
    content.append(reinterpret_cast<const char*>(points.data()), points.size() * sizeof(UChar32));
  }
  return Concat("<U", longest);
}

}  // namespace

absl::StatusOr<Tensor> DecodeNpy(std::string_view file) {
  if (!file.starts_with(kMagic) || file.size() < kLengthAt + 4) {
    return InvalidArgument("it is not a NumPy file");
  }
  const size_t header_at = kLengthAt + (file[kMagic.size()] == 1 ? 2 : 4);
  size_t length = 0;
  for (size_t at = header_at; at-- > kLengthAt;)
    length = (length << 8) | static_cast<uint8_t>(file[at]);
  const std::string_view rest = file.substr(header_at);
  if (length > rest.size()) return absl::DataLossError("it is truncated within its header");
  return Decode(rest.substr(0, length), rest.substr(length));
}

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const std::string file, ReadWholeFile(path));
  absl::StatusOr<Tensor> tensor = DecodeNpy(file);
  MUSTER_RETURN_IF_ERROR(Annotate(tensor.status(), "in ", Quote(path)));
  return tensor;
}

absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor) {
  std::string content;
  std::string descriptor;
  if (tensor.dtype() == DType::kString) {
    descriptor = EncodeStrings(tensor.values<std::string>(), content);
  } else if (const std::string code = CodeOf(tensor.dtype()); !code.empty()) {
    descriptor = Concat(ElementSize(tensor.dtype()) == 1 ? '|' : '<', code);
    content.assign(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  } else {
    return InvalidArgument("NumPy has no dtype for ", tensor.TypeString());
  }
  std::string header = Concat("{'descr': '", descriptor, "', 'fortran_order': False, 'shape': (",
                              Join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "", "), }");
  header.append(kHeaderAlignment - 1 - (kLengthAt + 2 + header.size()) % kHeaderAlignment, ' ');
  header += '\n';
  return Concat(kMagic, '\1', '\0', static_cast<char>(header.size() & 0xFF),
                static_cast<char>(header.size() >> 8), header, content);
}

}  // namespace muster::internal
