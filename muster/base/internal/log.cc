#include "muster/base/internal/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <memory>
#include <string>

#include "muster/base/internal/escape.h"

namespace muster::internal {
namespace {

std::atomic<bool> as_json = false;

spdlog::logger& Logger() {
  static auto* const logger =
      new spdlog::logger("muster", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return *logger;
}

}  // namespace

void LogAsJson() {
  Logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l","message":%v})",
                       spdlog::pattern_time_type::utc);
  as_json = true;
}

bool LogsAsJson() { return as_json; }

void Log(LogLevel level, std::string_view message) {
  const std::string line = as_json ? JsonString(message) : EscapeForOneLine(message);
  Logger().log(level == LogLevel::kInfo      ? spdlog::level::info
               : level == LogLevel::kWarning ? spdlog::level::warn
                                             : spdlog::level::err,
               spdlog::string_view_t(line));
}

}  // namespace muster::internal
