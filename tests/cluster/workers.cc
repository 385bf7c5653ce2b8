#include "tests/cluster/workers.h"

#include <unistd.h>

#include <algorithm>

namespace muster::testing {

Strings WorkerCommand(const Strings& flags) {
  Strings command = {MUSTER_PROGRAM, "worker", "--threads", "2", "--parent", Concat(getpid())};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

WorkerProcess::WorkerProcess(const Strings& flags) : Process(WorkerCommand(flags)) {
  const bool started = Eventually([this] {
    const std::string mark = "listening on ";
    const std::string text = log();
    const size_t start = text.find(mark);
    const size_t end = text.find('\n', start);
    if (end != std::string::npos) address_ = text.substr(0, end).substr(start + mark.size());
    return !address_.empty();
  });
  INFO(log());
  REQUIRE(started);
}

Workers::Workers(int count, Strings flags) {
  flags.insert(flags.end(), {"--port", "0", "--cpu-devices", "2"});
  for (int i = 0; i < count; ++i) workers_.emplace_back(flags);
}

cluster::SessionOptions Workers::options() const {
  cluster::SessionOptions options;
  for (int task = 0; task < std::ssize(workers_); ++task) {
    options.cluster.jobs["worker"][task] = workers_[task].address();
  }
  return options;
}

std::unique_ptr<cluster::Session> Workers::Connect(const Graph& graph) const {
  return Must(cluster::Session::Connect(workers_[0].address(), graph, options()));
}

bool Workers::ComeToSteps(int64_t steps, const std::vector<int>& alive) const {
  return Eventually([&] {
    int64_t total = 0;
    for (const int task : alive) total += workers_[task].usage().steps;
    return total == steps;
  });
}

bool Workers::ComeToRest() const {
  return Eventually([&] {
    return std::ranges::all_of(
        workers_, [](const WorkerProcess& worker) { return worker.usage() == cluster::Usage(); });
  });
}

std::string Task(int task) { return Concat("/job:worker/task:", task); }

std::string Cpu(int task, int cpu) {
  return Concat("/job:worker/replica:0/task:", task, "/device:CPU:", cpu);
}

Tensor Float(float value) { return Tensor::Scalar(value); }

Node Const(std::string name, Tensor value, std::string device) {
  return {std::move(name),
          "Const",
          {},
          {{"dtype", value.dtype()}, {"value", value}},
          std::move(device)};
}

Node Placeholder(std::string name, DType dtype) {
  return {std::move(name), "Placeholder", {}, {{"dtype", dtype}}};
}

Node VarHandle(std::string name, std::string device, std::string container) {
  return {name,
          "VarHandleOp",
          {},
          {{"shared_name", name}, {"container", container}},
          std::move(device)};
}

std::map<std::string, std::string> Trace(cluster::Session& session, cluster::Feeds feeds,
                                         Strings fetches, Strings targets) {
  std::vector<cluster::NodeTrace> trace;
  Must(session.Run(std::move(feeds), std::move(fetches), std::move(targets), {.trace = &trace}));
  std::map<std::string, std::string> devices;
  for (const cluster::NodeTrace& node : trace)
    CHECK(devices.emplace(node.node, node.device).second);
  return devices;
}

}  // namespace muster::testing
