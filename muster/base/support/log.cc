#include "muster/base/support/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <utility>

#include "muster/base/logging.h"
#include "muster/base/support/escape.h"

namespace muster::internal {
namespace {

std::atomic<bool> as_json = false;
std::atomic<bool> may_drop = false;

// Keeps this thread's writes from raising SIGPIPE, without changing how the program handles it.
class WithoutSigpipe {
 public:
  WithoutSigpipe() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  WithoutSigpipe(const WithoutSigpipe&) = delete;
  WithoutSigpipe& operator=(const WithoutSigpipe&) = delete;

  ~WithoutSigpipe() {
    if (sigismember(&before_, SIGPIPE) == 1) return;
    const timespec no_wait{};
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

// Standard error, for one writer at a time.
class ErrorStream {
 public:
  // Tells whether all of the text was written.
  bool Write(std::string_view text) {
    const WithoutSigpipe guard;
    const std::lock_guard lock(mutex_);
    if (line_is_cut_ && !WritePieces("\n")) return false;
    return WritePieces(text);
  }

 private:
  bool WritePieces(std::string_view text) {
    constexpr int kPatienceMilliseconds = 1000;
    while (!text.empty()) {
      pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
      const int patience = stalled_ ? 0 : kPatienceMilliseconds;
      stalled_ = poll(&stream, 1, may_drop ? patience : -1) == 0;
      if (stalled_) return false;
      // A pipe that polls as writable takes PIPE_BUF bytes without blocking.
      const std::string_view piece = text.substr(0, PIPE_BUF);
      const ssize_t written = write(STDERR_FILENO, piece.data(), piece.size());
      if (written < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (written <= 0) return false;
      text.remove_prefix(written);
      line_is_cut_ = !text.empty();
    }
    return true;
  }

  std::mutex mutex_;
  bool stalled_ = false;
  bool line_is_cut_ = false;
};

ErrorStream& StandardError() {
  static auto* const stream = new ErrorStream;
  return *stream;
}

std::string Escaped(std::string_view message) {
  return as_json ? JsonString(message) : EscapeForOneLine(message);
}

class ErrorStreamSink final : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& line) override {
    if (dropped_ > 0) {
      const std::string notice = Escaped(Concat(dropped_, " log lines were dropped"));
      if (Write({line.logger_name, spdlog::level::warn, notice})) dropped_ = 0;
    }
    if (!Write(line)) ++dropped_;
  }

  void flush_() override {}

 private:
  bool Write(const spdlog::details::log_msg& line) {
    spdlog::memory_buf_t text;
    formatter_->format(line, text);
    return StandardError().Write({text.data(), text.size()});
  }

  int64_t dropped_ = 0;
};

spdlog::logger& Logger() {
  static auto* const logger = new spdlog::logger("muster", std::make_shared<ErrorStreamSink>());
  return *logger;
}

// The host's handler. A call holds the lock, shared, so that replacing the handler waits for it.
struct Redirection {
  std::shared_mutex mutex;
  LogHandler handler;
};

Redirection& TheRedirection() {
  static auto* const redirection = new Redirection;
  return *redirection;
}

// Tells whether there is a handler.
bool Redirect(LogLevel level, std::string_view message) try {
  Redirection& redirection = TheRedirection();
  const std::shared_lock lock(redirection.mutex);
  if (!redirection.handler) return false;
  redirection.handler(level == LogLevel::kInfo      ? LogSeverity::kInfo
                      : level == LogLevel::kWarning ? LogSeverity::kWarning
                                                    : LogSeverity::kError,
                      EscapeForOneLine(message));
  return true;
} catch (...) {
  return true;
}

}  // namespace

void WriteToStandardError(std::string_view text) { StandardError().Write(text); }
void DropLogLinesThatWouldBlock() { may_drop = true; }

void LogAsJson() {
  Logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l","message":%v})",
                       spdlog::pattern_time_type::utc);
  as_json = true;
}

bool LogsAsJson() { return as_json; }

void Log(LogLevel level, std::string_view message) {
  if (Redirect(level, message)) return;
  const std::string line = Escaped(message);
  Logger().log(level == LogLevel::kInfo      ? spdlog::level::info
               : level == LogLevel::kWarning ? spdlog::level::warn
                                             : spdlog::level::err,
               spdlog::string_view_t(line));
}

}  // namespace muster::internal

void muster::SetLogHandler(LogHandler handler) {
  internal::Redirection& redirection = internal::TheRedirection();
  const std::lock_guard lock(redirection.mutex);
  redirection.handler.swap(handler);  // The old one is destroyed outside the lock.
}
