// The requests and responses of muster.v1.ExecutorService.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/executors/factory.h"
#include "muster/executors/support/remote_session.h"
#include "muster/rpc/support/chunks.h"

namespace muster::internal {

inline constexpr std::string_view kExecutorService = "muster.v1.ExecutorService";
inline constexpr std::string_view kExecutorGroup = "tensorflow_federated.v0.ExecutorGroup";

// Numbered as the fields of ExecuteRequest.Step.
enum class Verb : uint8_t {
  kCreateValue = 1,
  kCreateCall,
  kCreateTuple,
  kCreateSelection,
  kCompute,
  kDispose,
  kCancel,
};

Verb VerbOf(const Creation& creation);

// A request within a session.
struct Request {
  Verb verb = Verb::kCancel;
  std::string session;
  // What a Create makes, or what a Compute computes.
  Ref ref = 0;
  // For a Create, unless it holds a chunk that is not its value's last. A value that cannot be read
  // or converted is an error here, and does not fail the reader.
  std::optional<absl::StatusOr<Creation>> creation;
  uint64_t compute_id = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  std::vector<Ref> disposed;
};
Request ReadRequest(Reader& in, Verb verb, Assembler& assembler, ComputationCache& cache);

// The messages of a Create request: several for a value in chunks. An empty session, and a `ref` of
// 0, are left out.
absl::StatusOr<std::vector<Rope>> EncodeCreation(std::string_view session, Ref ref,
                                                 const Creation& creation);
void WriteCompute(Writer& out, std::string_view session, Ref ref, uint64_t id, absl::Time deadline);
void WriteDispose(Writer& out, std::string_view session, std::span<const Ref> refs);

struct SessionTerms {
  Cardinalities cardinalities;
  absl::Duration lease;  // Zero for the longest allowed.
};
// TFF's GetExecutor request has the same layout.
SessionTerms ReadSessionTerms(Reader& in);
void WriteCardinalities(Writer& out, const Cardinalities& cardinalities);

// The ComputeResponse messages for a value.
absl::StatusOr<std::vector<Rope>> EncodeResult(uint64_t id, const Value& value);

struct Answer {
  uint64_t id = 0;
  // Nothing for a chunk that is not its value's last.
  std::optional<absl::StatusOr<Value>> result;
};
Answer ReadAnswer(Reader& in, Assembler& assembler);

}  // namespace muster::internal
