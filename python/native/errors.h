// Statuses as Python exceptions, and Python exceptions as statuses. All of these need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace muster::python {

namespace nb = nanobind;

// The exception that stands for an error: the very one that StatusFromPython was given, if the
// status came from there, and otherwise a muster.Error.
nb::object ToException(const absl::Status& error);

// Throws ToException(error) to Python.
[[noreturn]] void Raise(const absl::Status& error);

// For a mistake in the body of a computation. The exception is both a muster.Error and a TypeError,
// and its text ends with the file and line of the innermost caller outside this package.
[[noreturn]] void RaiseTypeError(const absl::Status& error);

inline void Check(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// An UNKNOWN error, as in "ValueError: no rows". It keeps the exception alive for as long as any
// copy of it lasts in this process, and may be copied and destroyed without the GIL.
absl::Status StatusFromPython(const nb::python_error& error);

// Bytes that are not UTF-8 appear as escapes.
nb::str ToText(std::string_view text);

}  // namespace muster::python
