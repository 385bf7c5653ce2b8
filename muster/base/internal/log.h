#pragma once

#include <string_view>

#include "muster/base/text.h"

namespace muster::internal {

enum class LogLevel { kInfo, kWarning, kError };

// Writes one line to standard error. Control characters in the message are escaped.
void Log(LogLevel level, std::string_view message);

// From now on each line is a JSON object, with "time", "level" and "message". Call it before any
// other thread starts.
void LogAsJson();
bool LogsAsJson();

template <typename... Pieces>
void LogInfo(const Pieces&... pieces) {
  Log(LogLevel::kInfo, Concat(pieces...));
}
template <typename... Pieces>
void LogWarning(const Pieces&... pieces) {
  Log(LogLevel::kWarning, Concat(pieces...));
}

}  // namespace muster::internal
