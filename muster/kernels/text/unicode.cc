// Ops between encoded text and code points, and changes of case. ICU knows the encodings.
#include <unicode/locid.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/uscript.h>

#include <array>
#include <limits>
#include <string>
#include <vector>

#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include "absl/strings/ascii.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

constexpr int32_t kReplacementCharacter = 0xFFFD;
constexpr int32_t kLastCodePoint = 0x10FFFF;
constexpr int32_t kLastControlCharacter = 0x1F;

absl::Status ExpectIcuLength(const std::string& text) {
  if (text.size() <= std::numeric_limits<int32_t>::max() / 4) return absl::OkStatus();
  return ResourceExhausted("a string of ", text.size(), " bytes is too long to convert");
}

// What becomes of a character that is not valid.
struct ErrorPolicy {
  bool strict;
  bool ignore;
  int32_t replacement;
  bool controls_are_errors;
};

absl::StatusOr<ErrorPolicy> ReadErrorPolicy(NodeInfo& node) {
  const auto errors = node.Get<std::string>("errors", "replace");
  const int replacement = node.Get("replacement_char", kReplacementCharacter);
  if (errors != "strict" && errors != "replace" && errors != "ignore") {
    return InvalidArgument("errors must be strict, replace or ignore, but is ", Quote(errors));
  }
  if (replacement < 0 || replacement > kLastCodePoint) {
    return InvalidArgument("replacement_char ", replacement, " is not a code point");
  }
  return ErrorPolicy{errors == "strict", errors == "ignore", replacement,
                     node.Get("replace_control_characters", false)};
}

// Reads text in one encoding, on one thread.
class Decoder {
 public:
  static absl::StatusOr<Decoder> Open(const std::string& encoding, const ErrorPolicy& policy) {
    UErrorCode error = U_ZERO_ERROR;
    icu::LocalUConverterPointer converter(ucnv_open(encoding.c_str(), &error));
    ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                        &error);
    if (U_FAILURE(error) != 0) return InvalidArgument("unknown encoding ", Quote(encoding));
    return Decoder(std::move(converter), policy);
  }

  // Gives each code point, and where it starts in the text.
  absl::Status Decode(const std::string& text, absl::FunctionRef<void(int32_t, int64_t)> take) {
    MUSTER_RETURN_IF_ERROR(ExpectIcuLength(text));
    ucnv_reset(converter_.getAlias());
    const char* const end = text.data() + text.size();
    for (const char* next = text.data(); next < end;) {
      const int64_t offset = next - text.data();
      UErrorCode error = U_ZERO_ERROR;
      const int32_t code = ucnv_getNextUChar(converter_.getAlias(), &next, end, &error);
      if (error == U_INDEX_OUTOFBOUNDS_ERROR) break;  // Only a byte order mark or a shift was left.
      const bool malformed = U_FAILURE(error) != 0;
      if (malformed && next == text.data() + offset) ++next;
      if (!malformed && !(policy_.controls_are_errors && code <= kLastControlCharacter)) {
        take(code, offset);
      } else if (policy_.strict) {
        return InvalidArgument(Quote(text), " has an invalid character at byte ", offset);
      } else if (!policy_.ignore) {
        take(policy_.replacement, offset);
      }
    }
    return absl::OkStatus();
  }

 private:
  Decoder(icu::LocalUConverterPointer converter, const ErrorPolicy& policy)
      : converter_(std::move(converter)), policy_(policy) {}

  icu::LocalUConverterPointer converter_;
  ErrorPolicy policy_;
};

// Appends a code point to encoded text.
using Encoder = void (*)(int32_t code, std::string& out);

void AppendBigEndian(uint32_t unit, int bytes, std::string& out) {
  while (bytes-- > 0) out += static_cast<char>(unit >> (8 * bytes));
}

int32_t WithoutSurrogate(int32_t code) {
  return U_IS_SURROGATE(code) ? kReplacementCharacter : code;
}

void AppendUtf8(int32_t code, std::string& out) {
  std::array<uint8_t, U8_MAX_LENGTH> bytes{};
  int length = 0;
  U8_APPEND_UNSAFE(bytes, length, WithoutSurrogate(code));
  out.append(bytes.begin(), bytes.begin() + length);
}

void AppendUtf16(int32_t code, std::string& out) {
  if (U_IS_BMP(code)) {
    AppendBigEndian(code, 2, out);
  } else {
    AppendBigEndian(U16_LEAD(code), 2, out);
    AppendBigEndian(U16_TRAIL(code), 2, out);
  }
}

void AppendUtf32(int32_t code, std::string& out) { AppendBigEndian(code, 4, out); }

absl::StatusOr<Encoder> ReadEncoder(NodeInfo& node) {
  const auto name = node.Get<std::string>("output_encoding");
  if (name == "UTF-8") return AppendUtf8;
  if (name == "UTF-16-BE") return AppendUtf16;
  if (name == "UTF-32-BE") return AppendUtf32;
  return InvalidArgument("output_encoding must be UTF-8, UTF-16-BE or UTF-32-BE, but is ",
                         Quote(name));
}

absl::Status DecodeEach(KernelContext& context, Decoder& decoder, DType splits_dtype) {
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
  const bool wants_offsets = context.num_outputs() > 2;
  std::vector<int64_t> splits = {0};
  std::vector<int32_t> codes;
  std::vector<int64_t> offsets;
  for (const std::string& text : input.values<std::string>()) {
    MUSTER_RETURN_IF_ERROR(decoder.Decode(text, [&](int32_t code, int64_t offset) {
      codes.push_back(code);
      if (wants_offsets) offsets.push_back(offset);
    }));
    splits.push_back(std::ssize(codes));
  }
  context.SetOutput(1, Tensor::Vector<int32_t>(codes));
  if (wants_offsets) context.SetOutput(2, Tensor::Vector<int64_t>(offsets));
  return SetResult(context, MakeIntegers(splits_dtype, {std::ssize(splits)}, splits));
}

absl::StatusOr<Kernel> MakeDecode(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const ErrorPolicy policy, ReadErrorPolicy(node));
  return [policy, encoding = node.Get<std::string>("input_encoding"),
          splits_dtype = node.Get("Tsplits", DType::kInt64)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Decoder decoder, Decoder::Open(encoding, policy));
    return DecodeEach(context, decoder, splits_dtype);
  };
}

absl::StatusOr<Tensor> EncodeRows(const Tensor& codes, const Tensor& splits,
                                  const ErrorPolicy& policy, Encoder encode) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(codes, DType::kInt32, "input_values"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor wide_splits, ReadSplits(splits, codes.size()));
  const auto rows = wide_splits.values<int64_t>();
  std::vector<std::string> texts(rows.size() - 1);
  for (size_t row = 0; row < texts.size(); ++row) {
    for (int64_t i = rows[row]; i < rows[row + 1]; ++i) {
      int32_t code = codes.data<int32_t>()[i];
      if (!U_IS_UNICODE_CHAR(code)) {
        if (policy.strict) return InvalidArgument(code, " is not a Unicode character");
        if (!policy.ignore) code = policy.replacement;
      }
      if (code >= 0 && code <= kLastCodePoint) encode(code, texts[row]);
    }
  }
  return StringVector(std::move(texts));
}

absl::StatusOr<Kernel> MakeEncode(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const ErrorPolicy policy, ReadErrorPolicy(node));
  MUSTER_ASSIGN_OR_RETURN(const Encoder encode, ReadEncoder(node));
  return [policy, encode](KernelContext& context) {
    return SetResult(context, EncodeRows(context.input(0), context.input(1), policy, encode));
  };
}

absl::StatusOr<Kernel> MakeTranscode(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const ErrorPolicy policy, ReadErrorPolicy(node));
  MUSTER_ASSIGN_OR_RETURN(const Encoder encode, ReadEncoder(node));
  return [=, encoding = node.Get<std::string>("input_encoding")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Decoder decoder, Decoder::Open(encoding, policy));
    return ConvertStrings(
        context, DType::kString, [&](const std::string& text, Tensor& out, int64_t index) {
          std::string& encoded = out.mutable_data<std::string>()[index];
          return decoder.Decode(text, [&](int32_t code, int64_t) { encode(code, encoded); });
        });
  };
}

absl::Status ChangeUtf8Case(const std::string& text, bool upper, std::string& out) {
  MUSTER_RETURN_IF_ERROR(ExpectIcuLength(text));
  // As in TensorFlow, the text ends at a NUL, and what is not UTF-8 becomes U+FFFD.
  icu::UnicodeString wide = icu::UnicodeString::fromUTF8(text.c_str());
  const icu::Locale& root = icu::Locale::getRoot();
  (upper ? wide.toUpper(root) : wide.toLower(root)).toUTF8String(out);
  return wide.isBogus() != 0 ? ResourceExhausted("cannot change the case of ", Quote(text))
                             : absl::OkStatus();
}

template <bool kUpper>
absl::StatusOr<Kernel> MakeChangeCase(NodeInfo& node) {
  const auto encoding = node.Get<std::string>("encoding", "");
  if (!encoding.empty() && encoding != "utf-8") {
    return InvalidArgument("encoding must be empty or utf-8, but is ", Quote(encoding));
  }
  return [ascii = encoding.empty()](KernelContext& context) {
    return ConvertStrings(
        context, DType::kString, [&](const std::string& text, Tensor& out, int64_t index) {
          std::string& changed = out.mutable_data<std::string>()[index];
          if (!ascii) return ChangeUtf8Case(text, kUpper, changed);
          changed = kUpper ? absl::AsciiStrToUpper(text) : absl::AsciiStrToLower(text);
          return absl::OkStatus();
        });
  };
}

// ICU's numbers for scripts, or -1 for what is no code point.
absl::Status UnicodeScript(KernelContext& context) {
  Tensor codes = context.TakeInput(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(codes, DType::kInt32, "the input"));
  codes.MakeUnique();
  for (int32_t& code : codes.mutable_values<int32_t>()) {
    UErrorCode error = U_ZERO_ERROR;
    code = uscript_getScript(code, &error);
  }
  return SetResult(context, std::move(codes));
}

}  // namespace

void AddUnicodeOps(OpTable& ops) {
  ops.Add("UnicodeScript", "input -> output", UnicodeScript);
  ops.Add("UnicodeDecode", "input -> row_splits, char_values", MakeDecode,
          {.shape_from_data = true, .expands = true});
  ops.Add("UnicodeDecodeWithOffsets", "input -> row_splits, char_values, char_to_byte_starts",
          MakeDecode, {.shape_from_data = true, .expands = true});
  ops.Add("UnicodeEncode", "input_values, input_splits -> output", MakeEncode);
  ops.Add("UnicodeTranscode", "input -> output", MakeTranscode);
  ops.Add("StringLower", "input -> output", MakeChangeCase<false>, {.elementwise = true});
  ops.Add("StringUpper", "input -> output", MakeChangeCase<true>, {.elementwise = true});
}

}  // namespace muster::internal
