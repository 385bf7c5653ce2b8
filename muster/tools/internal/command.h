// The commands of the `muster` program. Each lives in a file of its own, and has a line in
// commands.cc.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace muster::internal {

// A flag, or a positional argument if its name has no leading "--".
struct Flag {
  // What the variable holds beforehand is the default. A bool flag takes no value. A
  // vector takes all the remaining positional arguments.
  using Target =
      std::variant<bool*, int*, int64_t*, uint64_t*, double*, std::string*, std::optional<int64_t>*,
                   std::optional<uint64_t>*, std::optional<double>*, std::optional<std::string>*,
                   std::vector<std::string>*>;
  struct Range {
    double least;
    double most;
  };

  std::string name;
  Target target;
  std::string help;
  // For a number. One outside it is refused.
  std::optional<Range> range;
  // A positional argument is always required, unless its target is an optional text.
  bool required = false;
  // Its heading in --help. Flags without one come first.
  std::string group;
};

inline std::vector<Flag> Grouped(const std::string& heading, std::vector<Flag> flags) {
  for (Flag& flag : flags) flag.group = heading;
  return flags;
}

inline std::vector<Flag> Joined(const std::vector<std::vector<Flag>>& lists) {
  std::vector<Flag> all;
  for (const std::vector<Flag>& flags : lists) all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

class Command {
 public:
  virtual ~Command() = default;

  // Their targets are members of this command, and are set before Run is called.
  virtual std::vector<Flag> Flags() { return {}; }

  // An error becomes one line on standard error, and the exit status 1.
  virtual absl::Status Run() = 0;

  // Whether the parsed flags ask for a run whose cohorts are secret. A trace or metrics would show
  // them, so both are refused.
  virtual bool IsPrivate() const { return false; }

  // Whether the parsed flags ask for files that SIGINT and SIGTERM should not prevent.
  virtual bool SavesOnSignal() const { return false; }

  // Called on another thread when such a signal comes. True means that Run will write those files
  // and return soon. After false, the process ends at once.
  virtual bool Interrupt() { return false; }
};

struct NamedCommand {
  std::string name;
  std::string summary;
  std::unique_ptr<Command> command;
  std::string example;  // A whole command line, which ends its --help.
};

std::vector<NamedCommand> AllCommands();

// Runs the command that the arguments name, and returns the exit status: 2 for a mistyped command.
int RunCommandLine(int argc, const char* const* argv);

}  // namespace muster::internal
