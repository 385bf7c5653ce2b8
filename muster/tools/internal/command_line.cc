// The one file that includes CLI11, which is slow to compile.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <type_traits>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/log.h"
#include "muster/base/support/nearest_name.h"
#include "muster/kernels/numerics.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {
namespace {

constexpr int kFailed = 1;
constexpr int kMistyped = 2;

int Complain(std::string_view message, int exit_status) {
  if (LogsAsJson()) {
    Log(LogLevel::kError, message);
  } else {
    std::fprintf(stderr, "muster: %s\n", EscapeForOneLine(message).c_str());
  }
  return exit_status;
}

// CLI11 prints each description on one line, which a terminal would break in the flags' column.
class WrappingFormatter final : public CLI::Formatter {
 public:
  std::string make_option_desc(const CLI::Option* option) const override {
    constexpr size_t kLineWidth = 100;
    std::string text;
    size_t line_start = 0;
    for (const auto word : absl::StrSplit(option->get_description(), ' ')) {
      if (get_column_width() + text.size() - line_start + word.size() >= kLineWidth) {
        text += '\n';
        line_start = text.size();
      } else if (!text.empty()) {
        text += ' ';
      }
      text += FromAbsl(word);
    }
    return text;
  }
};

// CLI11's own conversion reads "010" as octal, and "-1" as a large unsigned number.
template <typename T>
T Convert(const Flag& flag, const std::string& text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return text;
  } else {
    T number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const auto real = static_cast<double>(number);
    if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(real)) {
      const char* const wanted = std::is_floating_point_v<T> ? "a number" : "a whole number";
      throw CLI::ValidationError(flag.name, Concat(Quote(text), " is not ", wanted, " in range"));
    }
    if (flag.range && (real < flag.range->least || real > flag.range->most)) {
      throw CLI::ValidationError(flag.name, Concat(text, " is not between ", flag.range->least,
                                                   " and ", flag.range->most));
    }
    return number;
  }
}

template <typename T, typename Target>
CLI::Option* AddValued(CLI::App& app, const Flag& flag, Target* target) {
  const auto assign = [flag, target](const CLI::results_t& given) {
    *target = Convert<T>(flag, given.back());
    return true;
  };
  const char* const number = std::is_integral_v<T> ? "N" : "X";
  return app.add_option(flag.name, CLI::callback_t(assign), flag.help)
      ->type_name(std::is_arithmetic_v<T> ? number : "TEXT")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

CLI::Option* Add(CLI::App& app, const Flag& flag, bool* target) {
  return app.add_flag_callback(flag.name, [target] { *target = true; }, flag.help);
}

CLI::Option* Add(CLI::App& app, const Flag& flag, std::vector<std::string>* target) {
  const auto assign = [target](const CLI::results_t& given) {
    *target = given;
    return true;
  };
  return app.add_option(flag.name, CLI::callback_t(assign), flag.help)
      ->type_name("TEXT")
      ->expected(1, CLI::detail::expected_max_vector_size)
      ->allow_extra_args();
}

template <typename T>
CLI::Option* Add(CLI::App& app, const Flag& flag, std::optional<T>* target) {
  return AddValued<T>(app, flag, target);
}

template <typename T>
CLI::Option* Add(CLI::App& app, const Flag& flag, T* target) {
  return AddValued<T>(app, flag, target)->default_str(flag.required ? "" : Concat(*target));
}

void AddCommand(CLI::App& app, const NamedCommand& named) {
  CLI::App& command = *app.add_subcommand(named.name, named.summary);
  command.footer(Concat("Example:\n  ", named.example));
  for (const Flag& flag : named.command->Flags()) {
    const bool may_be_absent = flag.name.starts_with("--") ||
                               std::holds_alternative<std::optional<std::string>*>(flag.target);
    CLI::Option* const option =
        std::visit([&](auto* target) { return Add(command, flag, target); }, flag.target);
    option->required(flag.required || !may_be_absent);
    if (!flag.group.empty()) option->group(flag.group);
  }
}

std::vector<std::string> FlagNames(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    if (option->nonpositional()) names.push_back(option->get_name());
  }
  return names;
}

std::string DescribeUnknown(std::string_view kind, const std::string& word,
                            const std::vector<std::string>& names, std::string_view program) {
  // Two names may be equally near, as --learning-rate and --last-row are to --lr.
  const std::string first = NearestName(word, names);
  const std::string last = NearestName(word, std::vector(names.rbegin(), names.rend()));
  const std::string nearest = first == last ? first : Concat(first, " or ", last);
  return Concat(Quote(word), " is not a ", kind, " of ", program, "; ",
                nearest.empty() ? Concat("'", program, " --help' lists them")
                                : Concat("did you mean ", nearest, "?"));
}

// An unknown word comes before the parser's own error, which is often only its consequence.
std::string DescribeMistake(const CLI::App& app, const CLI::ParseError& error) {
  const auto is_flag = [](const std::string& word) {
    return word.starts_with('-') && std::ranges::any_of(word, absl::ascii_isalpha);
  };
  const auto unknown_flag = [](const CLI::App& in, const std::string& word,
                               std::string_view program) {
    return DescribeUnknown("flag", word.substr(0, word.find('=')), FlagNames(in), program);
  };
  if (const std::vector<std::string> words = app.remaining(); !words.empty()) {
    if (is_flag(words[0])) return unknown_flag(app, words[0], "muster");
    std::vector<std::string> names;
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
    return DescribeUnknown("command", words[0], names, "muster");
  }
  for (const CLI::App* command : app.get_subcommands()) {
    for (const std::string& word : command->remaining()) {
      if (is_flag(word)) return unknown_flag(*command, word, "muster " + command->get_name());
    }
  }
  return error.what();
}

absl::Status RunCatching(Command& command) try {
  MUSTER_RETURN_IF_ERROR(CheckMaxIsa());
  MUSTER_RETURN_IF_ERROR(command.Run());
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return absl::DataLossError("cannot write to standard output");
  }
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace

int RunCommandLine(int argc, const char* const* argv) {
  CLI::App app("Muster runs federated computations.", "muster");
  app.formatter(std::make_shared<WrappingFormatter>());
  app.set_version_flag("--version", std::string("muster " MUSTER_VERSION));
  app.footer("Example:\n  muster train --help");
  app.require_subcommand(0, 1);
  const std::vector<NamedCommand> commands = AllCommands();
  for (const NamedCommand& named : commands) AddCommand(app, named);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error)
                                      : Complain(DescribeMistake(app, error), kMistyped);
  }
  for (const NamedCommand& named : commands) {
    if (!app.got_subcommand(named.name)) continue;
    const absl::Status status = RunCatching(*named.command);
    return status.ok() ? 0 : Complain(FromAbsl(status.message()), kFailed);
  }
  return Complain("no command was given; 'muster --help' lists them", kMistyped);
}

}  // namespace muster::internal
