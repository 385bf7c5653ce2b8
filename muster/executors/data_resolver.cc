#include "muster/executors/data_resolver.h"

#include "muster/base/status.h"

namespace muster {

absl::StatusOr<Digest> DataResolver::Identify(const Computation::Data& reference,
                                              const std::optional<Type>& type,
                                              const CancelToken& cancel) const {
  MUSTER_ASSIGN_OR_RETURN(const Value value, Resolve(reference, type, cancel));
  return value.ComputeDigest(HashFunction::kSha256);
}

}  // namespace muster
