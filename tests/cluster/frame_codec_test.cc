// What a link keeps of a peer that does not follow the protocol.
#include "muster/cluster/internal/frame_codec.h"

#include "muster/base/support/system/memory_limit.h"
#include "muster/proto/cluster_service.fields.h"
#include "muster/proto/executor_service.fields.h"
#include "tests/support/lowered_limits.h"

namespace muster::testing {
namespace {

using internal::Writer;

// A frame with the one chunk of a tensor that is small enough to have come whole.
std::string SmallTensorAsChunk() {
  const Tensor tensor = Must(Tensor::Zeros(DType::kFloat32, {25'000}));
  const internal::Rope part = Must(internal::EncodeInParts(tensor)).at(0);
  const std::vector<int64_t> sizes{static_cast<int64_t>(internal::SizeOf(part))};
  return Must(internal::EncodeFlat([&](Writer& out) {
    out.Message(v1::ClusterFrame::kChunkFieldNumber, [&] {
      out.PackedNumbers(v1::Chunk::kPartSizeFieldNumber, sizes);
      out.Bytes(v1::Chunk::kDataFieldNumber, part);
    });
  }));
}

TEST_CASE("Chunks that no frame claims are held to the memory limit") {
  const std::string chunk = SmallTensorAsChunk();
  cluster::internal::FrameDecoder decoder;
  const auto add = [&](int count) {
    absl::Status status;
    for (int i = 0; i < count && status.ok(); ++i) {
      status = decoder.Add({{chunk}, chunk.size()}).status();
    }
    return status;
  };
  const LoweredLimits limits({.max_memory_bytes = internal::MemoryInUseBytes() + (64 << 20)});
  CHECK(add(50).ok());
  CHECK_ERROR(add(5'000), kResourceExhausted, "max-memory");
}

}  // namespace
}  // namespace muster::testing
