#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "muster/base/text.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {

// A child process, which is killed with this object.
class Process {
 public:
  // Its standard output goes to the log, unless `output` is a file descriptor for it.
  explicit Process(std::vector<std::string> command, int output = -1) {
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder_ / "log").c_str(),
                                     O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    posix_spawn_file_actions_adddup2(&actions, output < 0 ? STDERR_FILENO : output, STDOUT_FILENO);
    const int error = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(error == 0);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { Kill(); }

  void Kill() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    Wait();
  }

  void Freeze() const {
    kill(id_, SIGSTOP);
    waitpid(id_, nullptr, WUNTRACED);
  }

  // Gives its exit status, or -1 if a signal ended it.
  int Wait() {
    int status = 0;
    waitpid(std::exchange(id_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  // What it has written to standard error so far.
  std::string log() const { return ReadBytes(folder_ / "log"); }

  size_t ResidentBytes() const {
    size_t mapped = 0;
    size_t resident = 0;
    std::ifstream(Concat("/proc/", id_, "/statm")) >> mapped >> resident;
    return resident * getpagesize();
  }

 private:
  const ScratchFolder folder_;
  pid_t id_ = 0;
};

}  // namespace muster::testing
