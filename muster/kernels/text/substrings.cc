// Ops that measure strings and take parts of them, in bytes or in UTF-8 characters.
#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

absl::StatusOr<bool> CountsCharacters(NodeInfo& node) {
  const auto unit = node.Get<std::string>("unit", "BYTE");
  if (unit == "BYTE" || unit == "UTF8_CHAR") return unit == "UTF8_CHAR";
  return InvalidArgument("unit must be BYTE or UTF8_CHAR, but is ", Quote(unit));
}

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

int64_t CountCharacters(std::string_view text) {
  return std::ranges::count_if(text, StartsCharacter);
}

// The bytes that the first `count` characters take, or all if there are fewer.
size_t CharacterBytes(std::string_view text, int64_t count) {
  size_t bytes = 0;
  for (; count > 0 && bytes < text.size(); --count) {
    ++bytes;
    while (bytes < text.size() && !StartsCharacter(text[bytes])) ++bytes;
  }
  return bytes;
}

absl::StatusOr<Kernel> MakeLength(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const bool characters, CountsCharacters(node));
  return [characters](KernelContext& context) {
    return MapStrings(context, [&](const std::string& text) {
      return static_cast<int32_t>(characters ? CountCharacters(text) : std::ssize(text));
    });
  };
}

// Nothing if the position is out of range. As in TensorFlow, a negative length takes all remaining
// bytes, but no characters, and cannot count those from the end.
std::optional<std::string_view> Substring(std::string_view text, int64_t position, int64_t length,
                                          bool characters) {
  const int64_t size = characters ? CountCharacters(text) : std::ssize(text);
  if (position < -size || position > size) return std::nullopt;
  if (characters && position < 0 && length < 0) return std::nullopt;
  if (position < 0) position += size;
  if (!characters) return text.substr(position, length);
  text.remove_prefix(CharacterBytes(text, position));
  return text.substr(0, CharacterBytes(text, length));
}

absl::StatusOr<Tensor> Substrings(const Tensor& input, const Tensor& pos, const Tensor& len,
                                  bool characters) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(pos, len));
  MUSTER_ASSIGN_OR_RETURN(const Integers positions, ReadIntegers(pos, "pos"));
  MUSTER_ASSIGN_OR_RETURN(const Integers lengths, ReadIntegers(len, "len"));
  MUSTER_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(input.shape(), pos.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, std::move(shape)));
  const BroadcastLoop loop(out.shape(), {&input.shape(), &pos.shape()});
  absl::Status status;
  loop.ForEachRow([&](int64_t first, const BroadcastLoop::Offsets& offsets) {
    for (int64_t i = 0; i < loop.row_length() && status.ok(); ++i) {
      const std::string& text = input.data<std::string>()[offsets[0] + i * loop.step(0)];
      const int64_t at = offsets[1] + i * loop.step(1);
      if (const auto part = Substring(text, positions[at], lengths[at], characters)) {
        out.mutable_data<std::string>()[first + i] = *part;
      } else {
        status = InvalidArgument("pos ", positions[at], " is out of range for ", Quote(text));
      }
    }
  });
  MUSTER_RETURN_IF_ERROR(status);
  return out;
}

absl::StatusOr<Kernel> MakeSubstr(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const bool characters, CountsCharacters(node));
  return [characters](KernelContext& context) {
    return SetResult(context,
                     Substrings(context.input(0), context.input(1), context.input(2), characters));
  };
}

absl::Status Strip(KernelContext& context) {
  return MapStrings(context, [](const std::string& text) {
    return std::string(absl::StripAsciiWhitespace(text));
  });
}

}  // namespace

void AddSubstringOps(OpTable& ops) {
  ops.Add("StringLength", "input -> output", MakeLength, {.elementwise = true});
  ops.Add("Substr", "input, pos, len -> output", MakeSubstr);
  ops.Add("StringStrip", "input -> output", Strip, {.elementwise = true});
}

}  // namespace muster::internal
