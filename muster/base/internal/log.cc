#include "muster/base/internal/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <string>

#include "muster/base/internal/escape.h"

namespace muster::internal {

void Log(LogLevel level, std::string_view message) {
  static spdlog::logger* const logger =
      new spdlog::logger("muster", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  const std::string line = EscapeForOneLine(message);
  logger->log(level == LogLevel::kInfo      ? spdlog::level::info
              : level == LogLevel::kWarning ? spdlog::level::warn
                                            : spdlog::level::err,
              spdlog::string_view_t(line));
}

}  // namespace muster::internal
