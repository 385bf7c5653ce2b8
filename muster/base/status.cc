#include "muster/base/status.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>

#include "muster/base/support/system/memory_limit.h"
#include "muster/base/support/system/process_limits.h"

namespace muster {

absl::Status ErrorFromPieces(absl::StatusCode code, std::initializer_list<TextPiece> pieces) {
  return {code, ConcatPieces(pieces)};
}

absl::Status AnnotateWithPieces(const absl::Status& status,
                                std::initializer_list<TextPiece> pieces) {
  // gRPC drops a status whose message outgrows its metadata limit of 8 KiB.
  constexpr size_t kLongestMessage = 2000;
  if (status.message().size() > kLongestMessage) return status;
  absl::Status out(status.code(), Concat(status.message(), " [", ConcatPieces(pieces), "]"));
  status.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& payload) { out.SetPayload(url, payload); });
  return out;
}

absl::Status StatusFromCurrentException() {
  try {
    throw;
  } catch (const internal::MemoryLimitExceeded&) {
    return internal::MemoryLimitError();
  } catch (const internal::ProcessLimitReached& error) {
    return ResourceExhausted(error.what());
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of memory");
  } catch (const std::length_error&) {
    return ResourceExhausted("a size is too large to allocate");
  } catch (const std::exception& error) {
    return Error(absl::StatusCode::kInternal, "exception: ", error.what());
  } catch (...) {
    return absl::InternalError("an exception of unknown type");
  }
}

void StopProgram(std::string_view message) {
  std::fputs(Concat("muster: fatal: ", message, "\n").c_str(), stderr);
  std::abort();
}

}  // namespace muster
