#include "muster/base/logging.h"

#include <unistd.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch.hpp>

#include "muster/base/support/log.h"

namespace muster::testing {
namespace {

// What logging one warning writes to standard error.
std::string StandardErrorOfWarning(std::string_view message) {
  std::FILE* const file = std::tmpfile();
  const int saved = dup(STDERR_FILENO);
  dup2(fileno(file), STDERR_FILENO);
  internal::LogWarning(message);
  dup2(saved, STDERR_FILENO);
  close(saved);
  std::string text(1000, '\0');
  text.resize(pread(fileno(file), text.data(), text.size(), 0));
  std::fclose(file);
  return text;
}

TEST_CASE("The host can redirect the log, and give it back") {
  std::vector<std::pair<LogSeverity, std::string>> lines;
  SetLogHandler(
      [&](LogSeverity severity, std::string_view line) { lines.emplace_back(severity, line); });
  internal::LogInfo("one ", 1);
  CHECK(StandardErrorOfWarning("two\nlines").empty());

  SetLogHandler([](LogSeverity, std::string_view) { throw std::runtime_error("broken"); });
  CHECK(StandardErrorOfWarning("lost").empty());

  SetLogHandler(nullptr);
  CHECK_THAT(StandardErrorOfWarning("back"), Catch::EndsWith("back\n"));
  CHECK(lines ==
        decltype(lines){{LogSeverity::kInfo, "one 1"}, {LogSeverity::kWarning, "two\\x0alines"}});
}

}  // namespace
}  // namespace muster::testing
