#pragma once

#include <string_view>

#include "muster/base/text.h"

namespace muster::internal {

enum class LogLevel { kInfo, kWarning, kError };

// Writes one line to standard error. Control characters in the message are escaped.
void Log(LogLevel level, std::string_view message);

// Writes the text as it is. If the reader has gone the text is lost, and no SIGPIPE is raised.
void WriteToStandardError(std::string_view text);

// For a server, whose work must not wait for the reader of its log. From now on, once standard
// error has taken nothing for a second, lines are dropped until it takes them again. A later line
// gives their number.
void DropLogLinesThatWouldBlock();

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
