#include "log.h"

#include <pthread.h>

#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "gil.h"
#include "muster/base/logging.h"
#include "muster/base/scheduler.h"
#include "muster/base/support/log.h"
#include "muster/base/text.h"

namespace muster::python {
namespace {

// If Python falls further behind than this, text goes straight to the process's standard error.
constexpr size_t kMostWaitingBytes = size_t{16} << 20;

struct WaitingText {
  std::mutex mutex;
  std::string text;
};

// A forked process gets a new one, so that it does not repeat its parent's lines.
WaitingText* waiting = new WaitingText;

// Empty for a line that is of interest only to a server's operator.
std::string TextFor(LogSeverity severity, std::string_view message) {
  constexpr std::string_view kPrinted = "print: ";
  if (severity == LogSeverity::kWarning) return Concat("muster: warning: ", message, "\n");
  if (severity == LogSeverity::kError) return Concat("muster: error: ", message, "\n");
  if (!message.starts_with(kPrinted)) return "";
  // The log keeps each message on one line, which a printed matrix is not meant for.
  message.remove_prefix(kPrinted.size());
  return absl::StrReplaceAll(ToAbsl(message), {{"\\x0a", "\n"}, {"\\x09", "\t"}}) + "\n";
}

// It may run under Muster's locks, so it leaves waiting for the GIL to another thread.
void Enqueue(LogSeverity severity, std::string_view message) {
  const std::string text = TextFor(severity, message);
  if (text.empty()) return;
  std::unique_lock lock(waiting->mutex);
  if (waiting->text.size() > kMostWaitingBytes) {
    lock.unlock();
    return internal::WriteToStandardError(text);
  }
  const bool is_first = waiting->text.empty();
  waiting->text += text;
  lock.unlock();
  if (!is_first) return;
  Scheduler::Default()->PostBlocking([] {
    WithGil([] {
      FlushLog();
      return absl::OkStatus();
    }).IgnoreError();
  });
}

}  // namespace

void FlushLog() {
  std::unique_lock lock(waiting->mutex);
  const std::string text = std::exchange(waiting->text, {});
  lock.unlock();
  if (text.empty()) return;
  try {
    const nb::object stream = nb::module_::import_("sys").attr("stderr");
    stream.attr("write")(ToText(text));
    stream.attr("flush")();
  } catch (const nb::python_error& error) {
    // A closed or missing stream is no reason to fail a computation. Ctrl-C still must get through.
    if (!error.matches(PyExc_Exception)) throw;
  }
}

void BindLog(nb::module_& /*module*/) {
  pthread_atfork(nullptr, nullptr, [] { waiting = new WaitingText; });
  SetLogHandler(&Enqueue);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(&FlushLog));
}

}  // namespace muster::python
