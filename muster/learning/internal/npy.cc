#include "muster/learning/internal/npy.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/learning/internal/files.h"

namespace muster::internal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// The header is a Python dict. This gives what follows `key` there, between `open` and `close`.
std::optional<std::string_view> Entry(std::string_view header, std::string_view key, char open,
                                      char close) {
  const size_t at = header.find(key);
  const size_t first = at == std::string_view::npos ? at : header.find(open, at + key.size());
  const size_t last = first == std::string_view::npos ? first : header.find(close, first + 1);
  if (last == std::string_view::npos) return std::nullopt;
  return header.substr(first + 1, last - first - 1);
}

// As in "<f4".
std::string Descriptor(DType dtype) {
  char kind = IsComplex(dtype) ? 'c' : 'f';
  if (IsInteger(dtype)) kind = IsSignedInteger(dtype) ? 'i' : 'u';
  if (dtype == DType::kBool) kind = 'b';
  return Concat(ElementSize(dtype) == 1 ? '|' : '<', kind, ElementSize(dtype));
}

absl::StatusOr<Tensor> Decode(std::string_view header, std::string_view content) {
  const std::optional<std::string_view> descriptor = Entry(header, "'descr'", '\'', '\'');
  const std::optional<std::string_view> sizes = Entry(header, "'shape'", '(', ')');
  if (!descriptor || !sizes) return InvalidArgument("the header lacks a dtype or a shape");
  const auto* const dtype = std::ranges::find_if(kValueDTypes, [&](DType d) {
    return IsPlain(d) && d != DType::kBFloat16 && Descriptor(d) == *descriptor;
  });
  if (dtype == kValueDTypes.end()) {
    return InvalidArgument("the dtype ", Quote(*descriptor),
                           " is not a little-endian number or bool");
  }
  if (header.find("'fortran_order': False") == std::string_view::npos) {
    return InvalidArgument(
        "the array is in column-major order; save numpy.ascontiguousarray of it");
  }
  Shape shape;
  for (const absl::string_view size : absl::StrSplit(ToAbsl(*sizes), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back())) {
      return InvalidArgument("the shape ", Quote(*sizes), " is not a list of sizes");
    }
  }
  const size_t width = ElementSize(*dtype);
  if (content.size() % width != 0 || shape.ElementCount() != content.size() / width) {
    return Error(absl::StatusCode::kDataLoss, "the header promises ", *dtype, shape, ", but ",
                 content.size(), " bytes follow");
  }
  if (*dtype == DType::kBool &&
      content.find_first_not_of(std::string_view("\0\1", 2)) != content.npos) {
    return InvalidArgument("a bool is neither 0 nor 1");
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(*dtype, shape));
  std::memcpy(tensor.mutable_bytes(), content.data(), content.size());
  return tensor;
}

}  // namespace

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const std::string file, ReadWholeFile(path));
  // The magic, two bytes of version, and the header's length: in two bytes, or from version 2 four.
  constexpr size_t kLengthAt = 8;
  if (!file.starts_with(kMagic) || file.size() < kLengthAt + 4) {
    return InvalidArgument(Quote(path), " is not a NumPy file");
  }
  const size_t header_at = kLengthAt + (file[kMagic.size()] == 1 ? 2 : 4);
  size_t length = 0;
  for (size_t at = header_at; at-- > kLengthAt;)
    length = (length << 8) | static_cast<uint8_t>(file[at]);
  const std::string_view rest = std::string_view(file).substr(header_at);
  if (length > rest.size()) {
    return Error(absl::StatusCode::kDataLoss, Quote(path), " is truncated within its header");
  }
  absl::StatusOr<Tensor> tensor = Decode(rest.substr(0, length), rest.substr(length));
  MUSTER_RETURN_IF_ERROR(Annotate(tensor.status(), "in ", Quote(path)));
  return tensor;
}

}  // namespace muster::internal
