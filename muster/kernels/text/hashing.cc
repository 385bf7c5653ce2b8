// Ops that hash. Each gives the same on every machine and in every version.
#include <farmhash.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "muster/kernels/text/string_hash.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

uint64_t FingerprintBytes(const void* bytes, size_t size) {
  return util::Fingerprint64(static_cast<const char*>(bytes), size);
}

uint64_t FarmHash(std::string_view text) { return FingerprintBytes(text.data(), text.size()); }

absl::StatusOr<Kernel> Bucketing(NodeInfo& node, std::function<uint64_t(std::string_view)> hash) {
  const auto buckets = node.Get<int64_t>("num_buckets");
  if (buckets < 1) return InvalidArgument("num_buckets must be positive, but is ", buckets);
  return [buckets, hash = std::move(hash)](KernelContext& context) {
    return MapStrings(context, [&](const std::string& text) {
      return static_cast<int64_t>(hash(text) % buckets);
    });
  };
}

absl::StatusOr<Kernel> MakeKeyedBucketing(NodeInfo& node) {
  const auto key = node.Get<std::vector<int64_t>>("key");
  if (key.size() != 2) return InvalidArgument("key must have 2 elements, but has ", key.size());
  return Bucketing(node, [key](std::string_view text) { return SipHash(key[0], key[1], text); });
}

uint64_t FingerprintRow(const Tensor& row) {
  if (row.dtype() != DType::kString) return FingerprintBytes(row.bytes(), row.byte_size());
  std::vector<uint64_t> each;
  for (const std::string& text : row.values<std::string>()) each.push_back(FarmHash(text));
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
  ops.Add("StringToHashBucket", "string_tensor -> output",
          [](NodeInfo& node) { return Bucketing(node, MurmurHash); }, {.elementwise = true});
  ops.Add("StringToHashBucketFast", "input -> output",
          [](NodeInfo& node) { return Bucketing(node, FarmHash); }, {.elementwise = true});
  ops.Add("StringToHashBucketStrong", "input -> output", MakeKeyedBucketing, {.elementwise = true});
  ops.Add("Fingerprint", "data, method -> fingerprint", Fingerprint);
}

}  // namespace muster::internal
