// FarmHash fingerprints, which are the same on every machine and in every version.
#include <farmhash.h>

#include <cstring>
#include <string>
#include <vector>

#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

uint64_t FingerprintBytes(const void* bytes, size_t size) {
  return util::Fingerprint64(static_cast<const char*>(bytes), size);
}

absl::StatusOr<Kernel> MakeHashBucket(NodeInfo& node) {
  const auto buckets = node.Get<int64_t>("num_buckets");
  if (buckets < 1) return InvalidArgument("num_buckets must be positive, but is ", buckets);
  return [buckets](KernelContext& context) {
    return MapStrings(context, [&](const std::string& text) {
      return static_cast<int64_t>(FingerprintBytes(text.data(), text.size()) % buckets);
    });
  };
}

uint64_t FingerprintRow(const Tensor& row) {
  if (row.dtype() != DType::kString) return FingerprintBytes(row.bytes(), row.byte_size());
  std::vector<uint64_t> each;
  for (const std::string& text : row.values<std::string>()) {
    each.push_back(FingerprintBytes(text.data(), text.size()));
  }
  return each.size() == 1 ? each[0] : FingerprintBytes(each.data(), each.size() * sizeof(each[0]));
}

absl::Status Fingerprint(KernelContext& context) {
  constexpr int64_t kBytes = sizeof(uint64_t);
  const Tensor& data = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(data, 1, "data"));
  MUSTER_ASSIGN_OR_RETURN(const auto method, ReadScalar<std::string>(context.input(1), "method"));
  if (method != "farmhash64") return InvalidArgument("unknown method ", Quote(method));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kUInt8, {data.dim(0), kBytes}));
  for (int64_t row = 0; row < data.dim(0); ++row) {
    const uint64_t fingerprint = FingerprintRow(data.Row(row));
    std::memcpy(out.mutable_bytes() + row * kBytes, &fingerprint, kBytes);
  }
  return SetResult(context, std::move(out));
}

}  // namespace

void AddHashingOps(OpTable& ops) {
  ops.Add("StringToHashBucketFast", "input -> output", MakeHashBucket);
  ops.Add("Fingerprint", "data, method -> fingerprint", Fingerprint);
}

}  // namespace muster::internal
