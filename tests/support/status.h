// Catch2 helpers for absl::Status and absl::StatusOr.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include <catch2/catch.hpp>

#include "absl/status/statusor.h"

namespace muster::testing {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Ends the test with the status's message unless it is OK.
inline void Must(const absl::Status& status) {
  if (!status.ok()) FAIL(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace muster::testing

// CHECK_ERROR(result, kNotFound, "text", ...) checks the code, and that the message has each text.
#define CHECK_ERROR(expression, expected_code, ...)                                 \
  do {                                                                              \
    const absl::Status check_status = ::muster::testing::StatusOf(expression);      \
    INFO(check_status.ToString());                                                  \
    CHECK(check_status.code() == absl::StatusCode::expected_code);                  \
    for (const std::string& check_text : std::vector<std::string>{__VA_ARGS__}) {   \
      CHECK_THAT(std::string(check_status.message()), Catch::Contains(check_text)); \
    }                                                                               \
  } while (false)
