// Making and passing on errors. Every failure in Muster is an absl::Status.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/base/text.h"

namespace muster {

[[gnu::cold]] absl::Status ErrorFromPieces(absl::StatusCode code,
                                           std::initializer_list<TextPiece> pieces);
[[gnu::cold]] absl::Status AnnotateWithPieces(const absl::Status& status,
                                              std::initializer_list<TextPiece> pieces);

// An error whose message is Concat(pieces...).
template <typename... Pieces>
absl::Status Error(absl::StatusCode code, const Pieces&... pieces) {
  return ErrorFromPieces(code, {TextPiece(pieces)...});
}
template <typename... Pieces>
absl::Status InvalidArgument(const Pieces&... pieces) {
  return Error(absl::StatusCode::kInvalidArgument, pieces...);
}
template <typename... Pieces>
absl::Status NotFound(const Pieces&... pieces) {
  return Error(absl::StatusCode::kNotFound, pieces...);
}
template <typename... Pieces>
absl::Status FailedPrecondition(const Pieces&... pieces) {
  return Error(absl::StatusCode::kFailedPrecondition, pieces...);
}
template <typename... Pieces>
absl::Status OutOfRange(const Pieces&... pieces) {
  return Error(absl::StatusCode::kOutOfRange, pieces...);
}
template <typename... Pieces>
absl::Status ResourceExhausted(const Pieces&... pieces) {
  return Error(absl::StatusCode::kResourceExhausted, pieces...);
}
template <typename... Pieces>
absl::Status Unimplemented(const Pieces&... pieces) {
  return Error(absl::StatusCode::kUnimplemented, pieces...);
}

// Adds where a failure happened after its cause, as in "division by zero [client 3]". Keeps the
// code and payloads, and leaves OK alone.
template <typename... Pieces>
absl::Status Annotate(const absl::Status& status, const Pieces&... pieces) {
  return status.ok() ? status : AnnotateWithPieces(status, {TextPiece(pieces)...});
}

// The exception being handled, as a status. Call it only inside a catch block.
absl::Status StatusFromCurrentException();

// Prints the message and aborts. It is for a mistake in the calling program where no status can be
// returned, such as an accessor of the wrong kind, and never for bad input.
[[noreturn, gnu::cold]] void StopProgram(std::string_view message);

}  // namespace muster

// Returns from the enclosing function if the absl::Status is an error.
#define MUSTER_RETURN_IF_ERROR(...)                                                     \
  do {                                                                                  \
    if (absl::Status muster_status = (__VA_ARGS__); !muster_status.ok()) [[unlikely]] { \
      return muster_status;                                                             \
    }                                                                                   \
  } while (false)

// Declares or assigns `target` from an absl::StatusOr, or returns its error.
#define MUSTER_ASSIGN_OR_RETURN(target, ...) \
  MUSTER_INTERNAL_ASSIGN(MUSTER_INTERNAL_PASTE(muster_result_, __LINE__), target, __VA_ARGS__)

#define MUSTER_INTERNAL_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                      \
  if (!result.ok()) [[unlikely]]                    \
    return std::move(result).status();              \
  target = *std::move(result)
#define MUSTER_INTERNAL_PASTE(a, b) MUSTER_INTERNAL_PASTE_EXPANDED(a, b)
#define MUSTER_INTERNAL_PASTE_EXPANDED(a, b) a##b
