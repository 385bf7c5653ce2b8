// Values that travel in several messages.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "muster/serialization/support/codec.h"

namespace muster::internal {

// A value ready to send: one muster.v1.Value if it is small, and otherwise muster.v1.Chunk messages
// of just under 1 MiB. They refer to the value's tensors, and copy none.
struct Shipment {
  bool chunked = false;
  std::vector<Rope> messages;
};
absl::StatusOr<Shipment> Ship(const Value& value);

// Joins chunks into values, one after another. It copies each chunk straight into the memory that
// its tensor will have. For one thread at a time.
class Assembler {
 public:
  struct Options {
    size_t max_bytes = Tensor::kMaxBytes;
    ComputationCache* cache = nullptr;
    // Counts the size of the value that is arriving.
    std::shared_ptr<std::atomic<size_t>> gauge;
  };

  explicit Assembler(Options options) : options_(std::move(options)) {}
  Assembler(const Assembler&) = delete;
  Assembler& operator=(const Assembler&) = delete;
  ~Assembler() { Reset(); }

  // Reads a Chunk, and gives the value if that was its last. After a failure, the rest of that
  // value's chunks are ignored.
  std::optional<Value> Add(Reader& in);

 private:
  void Begin(Reader& in, std::vector<int64_t> sizes);
  void Append(Reader& in);
  void Reset();

  const Options options_;
  std::vector<int64_t> sizes_;
  size_t total_ = 0;
  std::vector<SharedBytes> parts_;
  std::shared_ptr<void> part_;  // The one being filled.
  size_t filled_ = 0;
  bool ignoring_ = false;
};

}  // namespace muster::internal
