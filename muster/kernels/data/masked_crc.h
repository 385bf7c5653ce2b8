#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include <boost/crc.hpp>

namespace muster::internal {

// The checksum of TensorFlow's records and checkpoints: CRC-32C, rotated and offset.
class MaskedCrc {
 public:
  MaskedCrc& Add(const void* bytes, size_t count) {
    crc_.process_bytes(bytes, count);
    return *this;
  }

  // Of all that was added so far.
  uint32_t value() const {
    return std::rotr(static_cast<uint32_t>(crc_.checksum()), 15) + 0xA282EAD8U;
  }

 private:
  boost::crc_optimal<32, 0x1EDC6F41, ~0U, ~0U, true, true> crc_;
};

}  // namespace muster::internal
