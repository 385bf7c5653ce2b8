// The messages of muster/proto/function_service.proto. Each that is encoded here for a stream is a
// whole FunctionRequests or FunctionResponses, and any run of them, joined, is one too.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "muster/rpc/support/chunks.h"
#include "muster/serving/signature.h"

namespace muster::serving::internal {

using ::muster::internal::Assembler;
using ::muster::internal::Reader;
using ::muster::internal::Rope;

inline constexpr std::string_view kService = "muster.v1.FunctionService";
inline constexpr std::string_view kServerClosed = "server closed";

absl::Status UnknownFunction(std::string_view name, std::span<const FunctionInfo> known);

// A FunctionCall or a FunctionResult, as it was read.
struct Letter {
  uint64_t id = 0;
  // A call's arguments as a tuple, or a result; or why they cannot be had. Nothing for a chunk
  // that is not the last.
  std::optional<absl::StatusOr<Value>> content;

  std::string function;
  absl::Duration timeout = absl::InfiniteDuration();
};

struct Requests {
  bool list_functions = false;
  std::vector<Letter> calls;
  std::vector<int64_t> cancelled;
};

struct Responses {
  std::optional<std::vector<FunctionInfo>> functions;
  std::vector<Letter> results;
};

// A bad value spoils only its own letter. Only a broken frame fails the reader.
Letter ReadCall(Reader& in, Assembler& assembler);
Requests ReadRequests(Reader& in, Assembler& assembler);
Responses ReadResponses(Reader& in, Assembler& assembler);

// For a stream. A large value takes several messages.
Rope EncodeGreeting();
absl::StatusOr<std::vector<Rope>> EncodeCall(uint64_t id, std::string_view function,
                                             std::span<const Value> arguments);
Rope EncodeCancel(uint64_t id);
absl::StatusOr<Rope> EncodeListResponse(std::span<const FunctionInfo> functions);
// Null is the result of a function that returns nothing. One that cannot be encoded is a failure.
std::vector<Rope> EncodeResult(uint64_t id, const Value* result);
// The results of several calls as one message. Nothing if they are too large, or one is a failure.
std::optional<Rope> EncodeSmallResults(std::span<const absl::StatusOr<Value>> results,
                                       absl::FunctionRef<uint64_t(size_t index)> id_of);
std::vector<Rope> EncodeFailure(uint64_t id, const absl::Status& failure);

// For the unary methods.
absl::StatusOr<Rope> EncodeList(std::span<const FunctionInfo> functions);
absl::StatusOr<Rope> EncodeWholeResult(uint64_t id, const Value* result);

}  // namespace muster::serving::internal
