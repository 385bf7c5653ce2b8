// usage: task_with_own_op ADDRESS NUMBER
// A cluster task whose op AppendDigit turns x into 10 * x + NUMBER. It ends with its parent.
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <string>

#include "muster/cluster/worker.h"
#include "muster/kernels/standard_ops.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  auto ops = std::make_shared<muster::OpTable>(*muster::StandardOps());
  ops->Add("AppendDigit", "x -> y", [digit = std::stoi(argv[2])](muster::KernelContext& context) {
    context.SetOutput(0, muster::Tensor::Scalar(10 * context.input(0).scalar<int32_t>() + digit));
    return absl::OkStatus();
  });
  const auto server =
      muster::cluster::StartWorker({.devices = {.engine = {.ops = ops}}}, {.address = argv[1]});
  if (!server.ok()) {
    std::cerr << server.status() << '\n';
    return 1;
  }
  std::cerr << (*server)->address() << '\n';
  pause();
}
