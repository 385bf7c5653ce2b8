#include "muster/tools/internal/commands.h"

namespace muster::internal {

std::vector<NamedCommand> AllCommands() {
  std::vector<NamedCommand> all;
  all.push_back({"train", "Train an image classifier by federated averaging", MakeTrainCommand()});
  all.push_back({"split", "Write a data set as one folder a worker", MakeSplitCommand()});
  all.push_back({"worker", "Serve Muster's and TFF's drivers on one port", MakeWorkerCommand()});
  all.push_back({"run", "Invoke a saved computation, and print its result", MakeRunCommand()});
  all.push_back({"inspect", "Print a saved computation's type and parts", MakeInspectCommand()});
  all.push_back({"ops", "List the supported ops, one a line", MakeOpsCommand()});
  return all;
}

}  // namespace muster::internal
