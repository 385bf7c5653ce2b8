#include "muster/tools/commands/commands.h"

#include "muster/tools/internal/observing.h"

namespace muster::internal {

std::vector<NamedCommand> AllCommands() {
  std::vector<NamedCommand> all;
  all.push_back({"train", "Train a built-in model, or one from PyTorch, by federated learning",
                 Observed(MakeTrainCommand()),
                 "muster train --model softmax --clients 100 --cohort 10 --rounds 5"});
  all.push_back({"stats", "Describe the columns of sites' own files, from aggregates",
                 MakeStatsCommand(), "muster stats --accept localhost:7000 --sites 3"});
  all.push_back({"split", "Write a data set as one folder a worker", MakeSplitCommand(),
                 "muster split --clients 100 --workers 2 --out folders"});
  all.push_back({"site", "Join a coordinator, and keep this site's data here", MakeSiteCommand(),
                 "muster site --join localhost:7000 --name west --data west.csv"});
  all.push_back({"certs", "Make, sign and revoke the certificates of a federation",
                 MakeCertsCommand(), "muster certs request west"});
  all.push_back({"worker", "Serve Muster's, TFF's and TensorFlow's drivers on one port",
                 MakeWorkerCommand(), "muster worker --port 10000 --metrics-port 9464"});
  all.push_back({"status", "Print servers' version, uptime, sessions, load and memory",
                 MakeStatusCommand(), "muster status localhost:10000 localhost:10001"});
  all.push_back({"run", "Invoke a saved computation, and print its result",
                 Observed(MakeRunCommand()), "muster run sum_of_squares.muster --arg '[1,2,3]'"});
  all.push_back({"serve", "Serve saved computations as functions, and batch their calls",
                 MakeServeCommand(), "muster serve squares=sum_of_squares.muster --port 10000"});
  all.push_back({"call", "Call a served function, and print its result", MakeCallCommand(),
                 "muster call localhost:10000 squares '[1,2,3]'"});
  all.push_back({"inspect", "Describe a saved computation, a model or a checkpoint",
                 MakeInspectCommand(), "muster inspect sum_of_squares.muster"});
  all.push_back(
      {"ops", "List the supported ops, one a line", MakeOpsCommand(), "muster ops | grep Conv"});
  all.push_back({"devices", "List what --device can name", MakeDevicesCommand(), "muster devices"});
  all.push_back({"completion", "Print a script that completes commands and flags in a shell",
                 MakeCompletionCommand(), "muster completion bash"});
  return all;
}

}  // namespace muster::internal
