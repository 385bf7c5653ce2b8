// A camera stores its sensor's rows as they are, and notes in an EXIF tag how it was held.
#include <algorithm>

#include "muster/data/images/picture.h"

namespace muster::internal {
namespace {

std::string_view Within(std::string_view bytes, size_t at, size_t size) {
  return bytes.substr(std::min(at, bytes.size()), size);
}

// A segment is 0xFF, a marker, and a length that counts itself.
std::string_view ExifOfJpeg(std::string_view bytes) {
  constexpr std::string_view kExifStart("Exif\0\0", 6);
  constexpr uint32_t kApplication1 = 0xFFE1;
  constexpr uint32_t kStartOfScan = 0xFFDA;
  for (size_t at = 2; at < bytes.size(); at += 2 + NumberAt(bytes, at + 2, 2)) {
    while (NumberAt(bytes, at, 2) == 0xFFFF) ++at;
    const uint32_t marker = NumberAt(bytes, at, 2);
    if (marker == kStartOfScan) break;
    const std::string_view content =
        Within(Within(bytes, at + 2, NumberAt(bytes, at + 2, 2)), 2, bytes.size());
    if (marker == kApplication1 && content.starts_with(kExifStart)) {
      return content.substr(kExifStart.size());
    }
  }
  return {};
}

// A chunk is a length, a name, the content and a checksum.
std::string_view ExifOfPng(std::string_view bytes) {
  for (size_t at = kPngStart.size(); at < bytes.size(); at += size_t{12} + NumberAt(bytes, at, 4)) {
    if (Within(bytes, at + 4, 4) == "eXIf") return Within(bytes, at + 8, NumberAt(bytes, at, 4));
  }
  return {};
}

}  // namespace

uint32_t NumberAt(std::string_view bytes, size_t at, size_t size, bool big_endian) {
  const std::string_view digits = Within(bytes, at, size);
  uint32_t number = 0;
  for (size_t i = 0; i < digits.size(); ++i) {
    number = number << 8 | static_cast<uint8_t>(digits[big_endian ? i : digits.size() - 1 - i]);
  }
  return number;
}

int OrientationOf(std::string_view bytes) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntrySize = 12;
  std::string_view tiff;
  if (bytes.starts_with(kJpegStart)) tiff = ExifOfJpeg(bytes);
  if (bytes.starts_with(kPngStart)) tiff = ExifOfPng(bytes);
  const bool big_endian = tiff.starts_with("MM");
  const size_t directory = NumberAt(tiff, 4, 4, big_endian);
  const size_t entries = NumberAt(tiff, directory, 2, big_endian);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntrySize;
    if (NumberAt(tiff, entry, 2, big_endian) != kOrientationTag) continue;
    const uint32_t orientation = NumberAt(tiff, entry + 8, 2, big_endian);
    if (orientation >= 1 && orientation <= 8) return static_cast<int>(orientation);
  }
  return 1;
}

}  // namespace muster::internal
