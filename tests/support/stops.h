#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

#include <catch2/catch.hpp>

#include "absl/functional/function_ref.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {

// Runs `mistake` in a forked process, which must abort, and gives what it wrote to standard error.
inline std::string LastWords(absl::FunctionRef<void()> mistake) {
  const ScratchFolder folder;
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGABRT, SIG_DFL);  // Catch2 would report it as a failure.
    if (std::freopen((folder / "log").c_str(), "w", stderr) == nullptr) _exit(1);
    std::setvbuf(stderr, nullptr, _IONBF, 0);
    mistake();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
  return ReadBytes(folder / "log");
}

}  // namespace muster::testing
