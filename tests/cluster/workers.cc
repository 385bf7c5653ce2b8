#include "tests/cluster/workers.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

#include "absl/time/clock.h"

namespace muster::testing {

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

Process::Process(const Strings& command) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder_ / "output").c_str(),
                                   O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(error == 0);
}

void Process::Kill() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  Wait();
}

void Process::Freeze() const {
  kill(id_, SIGSTOP);
  waitpid(id_, nullptr, WUNTRACED);
}

int Process::Wait() {
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

std::string Process::output() const {
  std::stringstream text;
  text << std::ifstream(folder_ / "output").rdbuf();
  return text.str();
}

size_t Process::ResidentBytes() const {
  size_t mapped = 0;
  size_t resident = 0;
  std::ifstream(Concat("/proc/", id_, "/statm")) >> mapped >> resident;
  return resident * getpagesize();
}

Strings WorkerCommand(const Strings& flags) {
  Strings command = {MUSTER_PROGRAM, "worker", "--threads", "2", "--parent", Concat(getpid())};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

WorkerProcess::WorkerProcess(const Strings& flags) : Process(WorkerCommand(flags)) {
  const bool started = Eventually([this] {
    const std::string mark = "listening on ";
    const std::string text = output();
    const size_t start = text.find(mark);
    const size_t end = text.find('\n', start);
    if (end != std::string::npos) address_ = text.substr(0, end).substr(start + mark.size());
    return !address_.empty();
  });
  INFO(output());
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

Node Placeholder(std::string name, DType dtype, std::string device) {
  return {std::move(name), "Placeholder", {}, {{"dtype", dtype}}, std::move(device)};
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
