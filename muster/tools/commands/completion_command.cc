// `muster completion`, which writes a shell's script from the commands' own lists of flags.
#include <cstdio>

#include "muster/base/status.h"
#include "muster/tools/commands/commands.h"

namespace muster::internal {
namespace {

// zsh can run a script that was written for bash, once its own completion has started.
constexpr char kZshPrelude[] =
    R"sh((( $+functions[compdef] )) || { autoload -U compinit && compinit; }
autoload -U bashcompinit && bashcompinit
)sh";

// Where the function offers no word, `-o default` has the shell offer the names of files.
std::string BashScript() {
  std::string names;
  std::string cases;
  for (const NamedCommand& named : AllCommands()) {
    names += Concat(named.name, " ");
    cases += Concat("      ", named.name, ") offered='");
    for (const Flag& flag : named.command->Flags()) {
      if (flag.name.starts_with("--")) cases += Concat(flag.name, " ");
    }
    cases += "--help' ;;\n";
  }
  return Concat(R"sh(_muster() {
  local typed=${COMP_WORDS[COMP_CWORD]} offered=
  if ((COMP_CWORD == 1)); then
    offered=')sh",
                names, R"sh(--help --version'
  elif [[ $typed == -* ]]; then
    case ${COMP_WORDS[1]} in
)sh",
                cases, R"sh(    esac
  fi
  COMPREPLY=($(compgen -W "$offered" -- "$typed"))
}
complete -o default -F _muster muster
)sh");
}

class CompletionCommand final : public Command {
 public:
  std::vector<Flag> Flags() override { return {{"SHELL", &shell_, "bash or zsh"}}; }

  absl::Status Run() override {
    if (shell_ != "bash" && shell_ != "zsh") {
      return InvalidArgument("the shell must be bash or zsh, not ", Quote(shell_));
    }
    if (shell_ == "zsh") std::fputs(kZshPrelude, stdout);
    std::fputs(BashScript().c_str(), stdout);
    return absl::OkStatus();
  }

 private:
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> MakeCompletionCommand() { return std::make_unique<CompletionCommand>(); }

}  // namespace muster::internal
