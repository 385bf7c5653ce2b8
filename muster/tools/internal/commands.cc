#include "muster/tools/internal/commands.h"

namespace muster::internal {

std::vector<NamedCommand> AllCommands() {
  std::vector<NamedCommand> all;
  all.push_back({"ops", "List the supported ops, one a line", MakeOpsCommand()});
  return all;
}

}  // namespace muster::internal
