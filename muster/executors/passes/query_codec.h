// A pool's queries to its children, and their answers, as messages.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "muster/executors/support/passes/message_fields.h"
#include "muster/executors/support/passes/worker_query.h"

namespace muster::internal {

// The intrinsic that takes an encoded WorkerQuery, placed at all clients, and gives an encoded
// WorkerInfo.
inline constexpr std::string_view kQueryUri = "muster_query_v1";

// Counts from a peer are bounded, so that adding up those of a whole pool cannot overflow.
inline constexpr int64_t kMostPeerThreads = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kLargestPeerCount = int64_t{1} << 48;

Value EncodeQuery(const WorkerQuery& query);
absl::StatusOr<WorkerQuery> DecodeQuery(const Value& encoded);

Value EncodeWorkerInfo(const WorkerInfo& info);
absl::StatusOr<WorkerInfo> DecodeWorkerInfo(const Value& encoded, size_t located_members);

Value EncodeVersions(const InputVersions& versions);
absl::StatusOr<InputVersions> DecodeVersions(const Value& encoded);

// Parts that a pass and its result have too.
void WriteRoute(FieldWriter& out, const Route& route);
Route ReadRoute(FieldReader& in);
void WriteVersions(FieldWriter& out, const InputVersions& versions);
InputVersions ReadVersions(FieldReader& in);

}  // namespace muster::internal
