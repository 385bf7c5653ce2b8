#include "muster/data/csv/text_decoding.h"

#include <unicode/ucnv.h>

#include <algorithm>
#include <array>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr std::string_view kByteOrderMark = "\uFEFF";
// ICU takes under 2 GiB a call, so a file goes through it in blocks.
constexpr size_t kBlockBytes = 1 << 14;

// The line, from 1, on which the text ends.
int64_t LastLine(std::string_view text) {
  int64_t line = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && text.substr(i + 1, 1) != "\n")) ++line;
  }
  return line;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string_view bytes, const std::string& encoding) {
  UErrorCode error = U_ZERO_ERROR;
  const icu::LocalUConverterPointer from(ucnv_open(encoding.c_str(), &error));
  const icu::LocalUConverterPointer to(ucnv_open("UTF-8", &error));
  // By default ICU would put U+FFFD for a bad byte, and go on.
  ucnv_setToUCallBack(from.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &error);
  if (U_FAILURE(error) || encoding.empty()) {
    return InvalidArgument("there is no encoding ", Quote(encoding),
                           "; --encoding takes names such as utf-8, windows-1252 and utf-16");
  }

  std::string text;
  text.reserve(bytes.size());
  std::array<char, kBlockBytes> block;
  std::array<UChar, kBlockBytes> pivot;
  UChar* pivot_read = pivot.data();
  UChar* pivot_written = pivot.data();
  for (bool more = !bytes.empty(); more;) {
    const char* in = bytes.data();
    char* out = block.data();
    const size_t size = std::min(bytes.size(), kBlockBytes);
    error = U_ZERO_ERROR;
    ucnv_convertEx(to.getAlias(), from.getAlias(), &out, block.data() + block.size(), &in,
                   in + size, pivot.data(), &pivot_read, &pivot_written,
                   pivot.data() + pivot.size(), /*reset=*/false, /*flush=*/size == bytes.size(),
                   &error);
    text.append(block.data(), out);
    bytes.remove_prefix(in - bytes.data());
    const bool block_is_full = error == U_BUFFER_OVERFLOW_ERROR;
    if (U_FAILURE(error) && !block_is_full) {
      // What ICU has decoded and not yet written also lies before the bad byte.
      for (const UChar* unit = pivot_read; unit < pivot_written; ++unit) {
        text += *unit < 0x80 ? static_cast<char>(*unit) : '?';
      }
      return InvalidArgument("line ", LastLine(text), " is not valid ", encoding,
                             "; mend it, or name the file's encoding, as in --encoding "
                             "windows-1252 or --encoding utf-16");
    }
    more = block_is_full || !bytes.empty();
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace muster::internal
