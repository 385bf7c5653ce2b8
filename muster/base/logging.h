// Where Muster's log goes. By default each line is written to standard error.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace muster {

enum class LogSeverity : uint8_t { kInfo, kWarning, kError };

// Gets one line, with control characters escaped, and without a time or a line break. It is called
// on any thread, on several at once, and sometimes under Muster's locks. So it should be quick, and
// must not call Muster. If it throws, the line is lost.
using LogHandler = std::function<void(LogSeverity severity, std::string_view message)>;

// Sends the whole process's log to `handler`, or to standard error again if that is null. A handler
// that does nothing silences the log. This blocks until the calls of the previous handler have
// returned, so whatever that one used may then be destroyed. Safe on any thread.
void SetLogHandler(LogHandler handler);

}  // namespace muster
